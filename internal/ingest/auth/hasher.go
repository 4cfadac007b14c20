package auth

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// rounds is OWASP's figure for PBKDF2 with SHA-256. A memory-hard hash would resist guessing
// better, but each computation would take more memory than the rest of an idle proxy.
const rounds = 600_000

// hasher computes slow hashes one at a time, and declines when asked too often.
type hasher struct {
	rounds int

	mu sync.Mutex
	// Guesses have an allowance apart from passwords that the server has accepted, so that
	// guessing cannot keep real logins off the disk.
	proven, unproven *rate.Limiter
	// guesses keeps guesses at one user from using up the allowance of all. It has entries only
	// for users who had a login on disk at the start.
	guesses map[string]*rate.Limiter

	computing sync.Mutex
}

func newHasher() *hasher {
	return &hasher{
		rounds:   rounds,
		proven:   rate.NewLimiter(rate.Every(time.Second), 32),
		unproven: rate.NewLimiter(rate.Every(time.Second), 32),
		guesses:  map[string]*rate.Limiter{},
	}
}

// hash returns nil when the allowance is used up.
func (h *hasher) hash(c Credentials, salt string, proven bool) []byte {
	n := h.rounds
	if c.Password == "" {
		n = 1 // the first guess finds it, however slow the hash
	} else if !h.allow(c.User, proven) {
		return nil
	}
	h.computing.Lock()
	defer h.computing.Unlock()
	sum, _ := pbkdf2.Key(sha256.New, c.Password, []byte(salt), n, sha256.Size) // nil on error, as when declined
	return sum
}

func (h *hasher) allow(user string, proven bool) bool {
	if proven {
		return h.proven.Allow()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guesses[user] == nil {
		h.guesses[user] = rate.NewLimiter(rate.Every(3*time.Second), 4)
	}
	return h.guesses[user].Allow() && h.unproven.Allow()
}
