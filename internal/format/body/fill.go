package body

import "io"

// Fill reads until p is full or src ends. Unlike io.ReadFull, it tells a source that has ended
// from one that reports being cut off.
func Fill(src io.Reader, p []byte) (n int, ended bool, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = src.Read(p[n:])
		n += more
	}
	if isEnd(err) {
		return n, true, nil
	}
	return n, false, err
}
