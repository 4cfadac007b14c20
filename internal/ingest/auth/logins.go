package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"github.com/rs/zerolog"
	"golang.org/x/sync/singleflight"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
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
	Hash      []byte              `json:"pbkdf2_sha256"`
	Used      time.Time           `json:"used"`
	Approvals map[string]Approval `json:"verdicts"` // the name in files that are already on disk

	// fingerprint is zero until a caller of this process has shown the password.
	fingerprint fingerprint
	// cancelled is when a refusal last ended one of the approvals.
	cancelled time.Time
}

// Logins holds the logins and their approvals, in memory and in a directory.
type Logins struct {
	dir     string
	log     zerolog.Logger
	secret  string
	hasher  *hasher
	flights singleflight.Group

	cancellations atomic.Uint64

	// writing orders the changes to files. It is taken before mu, which is never held over I/O.
	writing       sync.Mutex
	mu            sync.Mutex
	all           []*login
	byFingerprint map[fingerprint]*login
}

// Open loads the logins kept in dir. A file that cannot be read only costs its callers a new
// check, so it is dropped.
func Open(dir string, log zerolog.Logger) (*Logins, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("keeping logins: %w", err)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("keeping logins: %w", err)
	}
	ls := &Logins{dir: dir, log: log, secret: rand.Text(), hasher: newHasher(), byFingerprint: map[fingerprint]*login{}}
	for _, file := range files {
		path, l := filepath.Join(dir, file.Name()), new(login)
		text, err := os.ReadFile(path)
		if err != nil || json.Unmarshal(text, l) != nil || ls.path(l) != path || l.Approvals == nil || time.Since(l.Used) > maxIdle {
			_ = os.Remove(path) // tried again at the next start
			continue
		}
		ls.all = append(ls.all, l)
	}
	return ls, nil
}

// Confirm notes that the server has just accepted c. It returns a name for c that holds no
// secret and stays the same across restarts.
func (ls *Logins) Confirm(c Credentials) string { return ls.confirm(c).ID }

// Recall returns the name that Confirm gave c, or "" if the server has not accepted c.
func (ls *Logins) Recall(c Credentials) string {
	if l := ls.recall(c); l != nil {
		return l.ID
	}
	return ""
}

// Revoke forgets c, which the server has just refused.
func (ls *Logins) Revoke(c Credentials) {
	if l := ls.recall(c); l != nil {
		ls.writing.Lock()
		defer ls.writing.Unlock()
		ls.remove(l)
		ls.cancellations.Add(1)
		ls.syncDir()
	}
}

// syncDir keeps a power cut from bringing back a file that admits what the server has refused.
func (ls *Logins) syncDir() {
	if err := (vfs.OS{}).SyncDir(ls.dir); err != nil {
		ls.log.Warn().Err(err).Msg("cannot sync the logins")
	}
}

func (ls *Logins) path(l *login) string { return filepath.Join(ls.dir, l.ID+".json") }

func (ls *Logins) fingerprint(c Credentials) fingerprint {
	mac := hmac.New(sha256.New, []byte(ls.secret))
	mac.Write([]byte(strconv.Quote(c.User) + c.Password))
	return fingerprint(mac.Sum(nil))
}

// claimed returns the login whose password has been shown to this process, or nil.
func (ls *Logins) claimed(fp fingerprint) *login {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byFingerprint[fp]; l != nil && time.Since(l.Used) <= maxIdle {
		return l
	}
	return nil
}

// unclaimed lists the user's logins from earlier runs whose password nobody has shown yet. Only
// for these is a slow hash of an unproven password worth computing.
func (ls *Logins) unclaimed(user string) (found []*login) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.all {
		if l.User == user && l.fingerprint == (fingerprint{}) && time.Since(l.Used) <= maxIdle {
			found = append(found, l)
		}
	}
	return found
}

// recall returns the login of c without asking the server, or nil. It counts as a use.
func (ls *Logins) recall(c Credentials) *login {
	fp := ls.fingerprint(c)
	if ls.claimed(fp) == nil && len(ls.unclaimed(c.User)) > 0 {
		_, _, _ = ls.flights.Do("recall"+string(fp[:]), func() (any, error) {
			if candidates := ls.unclaimed(c.User); len(candidates) > 0 {
				ls.claim(c, ls.hasher.hash(c, candidates[0].Salt, false))
			}
			return fp, nil
		})
	}
	l := ls.claimed(fp)
	if l != nil {
		ls.change(l, func() bool { return false })
	}
	return l
}

// claim ties c to the login from an earlier run that has this hash, if there is one.
func (ls *Logins) claim(c Credentials, hash []byte) {
	fp := ls.fingerprint(c)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.all {
		if hash != nil && l.User == c.User && hmac.Equal(l.Hash, hash) {
			l.fingerprint, ls.byFingerprint[fp] = fp, l
		}
	}
}

// confirm returns the login of c, which the server has accepted, and makes it if need be.
func (ls *Logins) confirm(c Credentials) *login {
	fp := ls.fingerprint(c)
	v, _, _ := ls.flights.Do("confirm"+string(fp[:]), func() (any, error) {
		salt, hash := ls.hashOf(c.User, fp)
		if hash == nil {
			hash = ls.hasher.hash(c, salt, true)
			ls.claim(c, hash)
		}
		l := ls.loginFor(c.User, salt, fp)
		ls.change(l, func() bool {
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
func (ls *Logins) hashOf(user string, fp fingerprint) (salt string, hash []byte) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byFingerprint[fp]; l != nil {
		return l.Salt, l.Hash
	}
	if i := slices.IndexFunc(ls.all, func(l *login) bool { return l.User == user }); i >= 0 {
		return ls.all[i].Salt, nil
	}
	// Not random, or two passwords of a new user that are confirmed at once would get two salts.
	sum := ls.fingerprint(Credentials{User: "salt:" + user, Password: ls.secret})
	return hex.EncodeToString(sum[:16]), nil
}

// loginFor returns the login with this fingerprint, making it, and room for it, if need be.
func (ls *Logins) loginFor(user, salt string, fp fingerprint) *login {
	ls.writing.Lock()
	defer ls.writing.Unlock()
	ls.mu.Lock()
	l := ls.byFingerprint[fp]
	var evictable []*login
	if l == nil {
		evictable = slices.DeleteFunc(slices.Clone(ls.all), func(other *login) bool { return other.User != user })
		if len(evictable) < maxPerUser {
			if evictable = nil; len(ls.all) >= maxLogins {
				evictable = slices.Clone(ls.all)
			}
		}
		l = &login{ID: rand.Text(), User: user, Salt: salt, Used: time.Now(), Approvals: map[string]Approval{}, fingerprint: fp}
		ls.all, ls.byFingerprint[fp] = append(ls.all, l), l
	}
	ls.mu.Unlock()
	if len(evictable) > 0 {
		ls.remove(slices.MinFunc(evictable, func(a, b *login) int { return a.Used.Compare(b.Used) }))
	}
	return l
}

// remove needs ls.writing.
func (ls *Logins) remove(l *login) {
	ls.mu.Lock()
	ls.all = slices.DeleteFunc(ls.all, func(other *login) bool { return other == l })
	if ls.byFingerprint[l.fingerprint] == l {
		delete(ls.byFingerprint, l.fingerprint)
	}
	ls.mu.Unlock()
	if err := os.Remove(ls.path(l)); err != nil && !os.IsNotExist(err) {
		ls.log.Warn().Err(err).Msg("cannot remove a login that is no longer valid")
	}
}

// change counts as a use of l, runs edit under the lock, and rewrites l's file if edit says that
// it changed something.
func (ls *Logins) change(l *login, edit func() bool) {
	ls.writing.Lock()
	defer ls.writing.Unlock()
	ls.mu.Lock()
	changed := edit()
	if time.Since(l.Used) > usedPrecision {
		l.Used, changed = time.Now(), true
	}
	if !changed || l.Hash == nil || !slices.Contains(ls.all, l) {
		ls.mu.Unlock()
		return
	}
	text, err := json.Marshal(l)
	ls.mu.Unlock()
	if err == nil {
		err = renameio.WriteFile(ls.path(l), text, 0o600, renameio.WithTempDir(ls.dir))
	}
	if err != nil {
		// The old file may grant what the server has just denied, and removing needs no space.
		_ = os.Remove(ls.path(l))
		ls.log.Warn().Err(err).Str("user", l.User).Msg("cannot keep a login; after a restart it needs ClickHouse again")
	}
}
