package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/rs/zerolog"
	"golang.org/x/sync/singleflight"
)

const (
	maxLogins = 1024
	// maxPerUser keeps a user whom the server admits with any password from evicting the others.
	maxPerUser = 8
	// maxIdle ends a login that nobody has used, so that a password which was changed while its
	// holder was away does not come back to life in some later outage.
	maxIdle = 7 * 24 * time.Hour
	// usedPrecision keeps a login in steady use from being rewritten more than now and then.
	usedPrecision = 12 * time.Hour
)

// fingerprint is a fast hash of credentials under a key that never leaves this process.
type fingerprint [sha256.Size]byte

// login is a user and password that the server has accepted, and one file.
type login struct {
	// ID is random, so that what is filed under it says nothing about the password.
	ID   string `json:"id"`
	User string `json:"user"`
	// Salt is shared by one user's logins, so that one slow hash tests a password against all.
	Salt string `json:"salt"`
	// Hash is missing while the login is in memory only.
	Hash     []byte             `json:"pbkdf2_sha256"`
	Used     time.Time          `json:"used"`
	Verdicts map[string]Verdict `json:"verdicts"`

	// mark is zero until a caller of this process has shown the password.
	mark fingerprint
}

// Keeper remembers logins and their verdicts, in memory and in a directory.
type Keeper struct {
	dir     string
	log     zerolog.Logger
	secret  string
	hasher  *hasher
	flights singleflight.Group

	// writing orders the changes to files. It is taken before mu, which is never held over I/O.
	writing sync.Mutex
	mu      sync.Mutex
	logins  []*login
	byMark  map[fingerprint]*login
}

// Open loads the logins kept in dir. A file that cannot be read only costs its callers a new
// check, so it is dropped.
func Open(dir string, log zerolog.Logger) (*Keeper, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("keeping logins: %w", err)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("keeping logins: %w", err)
	}
	k := &Keeper{dir: dir, log: log, secret: rand.Text(), hasher: newHasher(), byMark: map[fingerprint]*login{}}
	for _, file := range files {
		path, l := filepath.Join(dir, file.Name()), new(login)
		text, err := os.ReadFile(path)
		if err != nil || json.Unmarshal(text, l) != nil || k.path(l) != path || l.Verdicts == nil || time.Since(l.Used) > maxIdle {
			_ = os.Remove(path) // tried again at the next start
			continue
		}
		k.logins = append(k.logins, l)
	}
	return k, nil
}

// Confirm notes that the server has just accepted c. It returns a name for c that holds no
// secret and stays the same across restarts.
func (k *Keeper) Confirm(c Credentials) string { return k.confirm(c).ID }

// Recall returns the name that Confirm gave c, or "" if the server has not accepted c.
func (k *Keeper) Recall(c Credentials) string {
	if l := k.recall(c); l != nil {
		return l.ID
	}
	return ""
}

// Revoke forgets c, which the server has just refused.
func (k *Keeper) Revoke(c Credentials) {
	if l := k.recall(c); l != nil {
		k.writing.Lock()
		defer k.writing.Unlock()
		k.remove(l)
	}
}

func (k *Keeper) path(l *login) string { return filepath.Join(k.dir, l.ID+".json") }

func (k *Keeper) fingerprint(c Credentials) fingerprint {
	mac := hmac.New(sha256.New, []byte(k.secret))
	mac.Write([]byte(strconv.Quote(c.User) + c.Password))
	return fingerprint(mac.Sum(nil))
}

func (k *Keeper) claimed(mark fingerprint) *login {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.byMark[mark]; l != nil && time.Since(l.Used) <= maxIdle {
		return l
	}
	return nil
}

// unclaimed lists the user's logins from earlier runs whose password nobody has shown yet. Only
// for these is a slow hash of an unproven password worth computing.
func (k *Keeper) unclaimed(user string) (found []*login) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, l := range k.logins {
		if l.User == user && l.mark == (fingerprint{}) && time.Since(l.Used) <= maxIdle {
			found = append(found, l)
		}
	}
	return found
}

func (k *Keeper) recall(c Credentials) *login {
	mark := k.fingerprint(c)
	if k.claimed(mark) == nil && len(k.unclaimed(c.User)) > 0 {
		_, _, _ = k.flights.Do("recall"+string(mark[:]), func() (any, error) {
			if candidates := k.unclaimed(c.User); len(candidates) > 0 {
				k.claim(c, k.hasher.hash(c, candidates[0].Salt, false))
			}
			return mark, nil
		})
	}
	l := k.claimed(mark)
	if l != nil {
		k.change(l, func() bool { return false })
	}
	return l
}

// claim ties c to the login from an earlier run that has this hash, if there is one.
func (k *Keeper) claim(c Credentials, hash []byte) {
	mark := k.fingerprint(c)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, l := range k.logins {
		if hash != nil && l.User == c.User && hmac.Equal(l.Hash, hash) {
			l.mark, k.byMark[mark] = mark, l
		}
	}
}

func (k *Keeper) confirm(c Credentials) *login {
	mark := k.fingerprint(c)
	v, _, _ := k.flights.Do("confirm"+string(mark[:]), func() (any, error) {
		salt, hash := k.hashOf(c.User, mark)
		if hash == nil {
			hash = k.hasher.hash(c, salt, true)
			k.claim(c, hash)
		}
		l := k.loginFor(c.User, salt, mark)
		k.change(l, func() bool {
			first := l.Hash == nil
			l.Hash = hash
			return first
		})
		return l, nil
	})
	l, _ := v.(*login)
	return l
}

// hashOf returns the salt for a user's passwords, and the slow hash if it is known already.
func (k *Keeper) hashOf(user string, mark fingerprint) (salt string, hash []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.byMark[mark]; l != nil {
		return l.Salt, l.Hash
	}
	if i := slices.IndexFunc(k.logins, func(l *login) bool { return l.User == user }); i >= 0 {
		return k.logins[i].Salt, nil
	}
	return rand.Text(), nil
}

// loginFor returns the login with this mark, making it, and room for it, if need be.
func (k *Keeper) loginFor(user, salt string, mark fingerprint) *login {
	k.writing.Lock()
	defer k.writing.Unlock()
	k.mu.Lock()
	l := k.byMark[mark]
	var rivals []*login
	if l == nil {
		rivals = slices.DeleteFunc(slices.Clone(k.logins), func(other *login) bool { return other.User != user })
		if len(rivals) < maxPerUser {
			if rivals = nil; len(k.logins) >= maxLogins {
				rivals = slices.Clone(k.logins)
			}
		}
		l = &login{ID: rand.Text(), User: user, Salt: salt, Used: time.Now(), Verdicts: map[string]Verdict{}, mark: mark}
		k.logins, k.byMark[mark] = append(k.logins, l), l
	}
	k.mu.Unlock()
	if len(rivals) > 0 {
		k.remove(slices.MinFunc(rivals, func(a, b *login) int { return a.Used.Compare(b.Used) }))
	}
	return l
}

// remove needs k.writing.
func (k *Keeper) remove(l *login) {
	k.mu.Lock()
	k.logins = slices.DeleteFunc(k.logins, func(other *login) bool { return other == l })
	if k.byMark[l.mark] == l {
		delete(k.byMark, l.mark)
	}
	k.mu.Unlock()
	if err := os.Remove(k.path(l)); err != nil && !os.IsNotExist(err) {
		k.log.Warn().Err(err).Msg("cannot remove a login that is no longer valid")
	}
}

// change counts as a use of l, runs edit under the lock, and rewrites l's file if edit says that
// it changed something.
func (k *Keeper) change(l *login, edit func() bool) {
	k.writing.Lock()
	defer k.writing.Unlock()
	k.mu.Lock()
	changed := edit()
	if time.Since(l.Used) > usedPrecision {
		l.Used, changed = time.Now(), true
	}
	if !changed || l.Hash == nil || !slices.Contains(k.logins, l) {
		k.mu.Unlock()
		return
	}
	text, err := json.Marshal(l)
	k.mu.Unlock()
	if err == nil {
		err = renameio.WriteFile(k.path(l), text, 0o600, renameio.WithTempDir(k.dir))
	}
	if err != nil {
		// The old file may grant what the server has just denied, and removing needs no space.
		_ = os.Remove(k.path(l))
		k.log.Warn().Err(err).Str("user", l.User).Msg("cannot keep a login; after a restart it needs ClickHouse again")
	}
}
