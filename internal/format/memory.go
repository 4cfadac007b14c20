package format

import (
	"fmt"
	"unsafe"
)

// FreeMemory is how much a parser's buffers may hold before it asks its caller for more.
const FreeMemory = 256 << 10

// Memory counts the buffers of one parser, and asks the caller before they grow past FreeMemory.
//
// Its first failure is final. A reader that cannot grow a buffer may therefore just stop, with any
// error or none: whoever drives it looks at Err before anything else.
type Memory struct {
	reserve func(bytes int) error
	held    int
	err     error
}

// NewMemory returns a Memory that calls reserve as Request.Reserve describes.
func NewMemory(reserve func(bytes int) error) *Memory { return &Memory{reserve: reserve} }

// Err returns the caller's refusal, or why a RowWriter has given up its row.
func (m *Memory) Err() error { return m.err }

// Hold raises *counted, the most that one use has needed so far, to n bytes. It reports whether
// they may be allocated.
func (m *Memory) Hold(counted *int, n int) bool {
	if n <= *counted {
		return true
	}
	extra := min(n-*counted, m.held+n-*counted-FreeMemory)
	if m.err == nil && extra > 0 && m.reserve != nil {
		if err := m.reserve(extra); err != nil {
			m.err = fmt.Errorf("reserve memory for a row: %w", err)
		}
	}
	if m.err != nil {
		return false
	}
	m.held, *counted = m.held+n-*counted, n
	return true
}

// Grow returns s with room for n more elements, or s itself and false.
func Grow[T any](m *Memory, s []T, n int) ([]T, bool) {
	if n <= cap(s)-len(s) {
		return s, true
	}
	var element T
	size, capacity := int(unsafe.Sizeof(element)), max(len(s)+n, cap(s)+cap(s)/2, 16)
	if counted := cap(s) * size; !m.Hold(&counted, capacity*size) {
		return s, false
	}
	return append(make([]T, 0, capacity), s...), true
}
