package wal

// ioMutex is a mutex that may be held while waiting for the disk. It is a channel because
// testing/synctest stops its clock for as long as a goroutine waits for a sync.Mutex, so a
// simulated disk that takes time would never finish.
type ioMutex chan struct{}

func newIOMutex() ioMutex { return make(ioMutex, 1) }

func (m ioMutex) Lock()   { m <- struct{}{} }
func (m ioMutex) Unlock() { <-m }

func (m ioMutex) TryLock() bool {
	select {
	case m <- struct{}{}:
		return true
	default:
		return false
	}
}

// signal wakes the one receiver of a channel with a buffer of one, without waiting for it.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
