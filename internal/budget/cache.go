package budget

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Cache keeps the most recently used values, up to a number of bytes. A limit on their count would
// not bound its memory, since callers choose their size. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries *simplelru.LRU[K, sized[V]]
	room    int
}

type sized[V any] struct {
	value V
	bytes int
}

// NewCache returns an empty cache.
func NewCache[K comparable, V any](bytes int) *Cache[K, V] {
	c := &Cache[K, V]{room: bytes}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, e sized[V]) { c.room += e.bytes }) // fails only for a size below 1
	return c
}

// Get counts as a use.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(key)
	return e.value, ok
}

// Add keeps a value that takes about so many bytes.
func (c *Cache[K, V]) Add(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	c.entries.Add(key, sized[V]{value, bytes})
	for c.room -= bytes; c.room < 0; {
		c.entries.RemoveOldest()
	}
}
