// Package soak holds the tests that break things under the real binary and a real ClickHouse, and
// then compare every acknowledged row with what is stored or in quarantine. It exports nothing.
//
//	go test ./internal/testing/soak                    a short run of mixed faults, and the crash points
//	make soak                                  long runs, and the scenarios at their full size
//	make soak SOAK_FLAGS='-seed 7 -duration 1h -run Mixed'
//	make powercut                              power cuts and full disks; needs Linux and root
//
// A seed fixes the batches and the order of the faults, but not how they interleave.
package soak
