// Package wal keeps each table's acknowledged batches on disk, in order, until ClickHouse has them.
//
// Its promises:
//
//   - Append returns nil only after the batch, and the directory entries that lead to it, are fsynced.
//   - A batch leaves a queue only by Head.Confirm, or by Head.Reject, which puts it in quarantine
//     or gives the refusal to a caller who has no ack yet.
//   - A log is never appended to after an error or a restart, so a segment's id and a batch's
//     number name the same bytes for ever.
//   - A repeat is dropped only while its original is delivered, or synced and intact on disk.
//   - Delivering and removing a segment needs no free space.
//
// Each segment is a directory with a log and an empty marker file, whose name is the segment's
// state. Appenders create and seal segments. Only the holder of a Head confirms or rejects the
// batches of a sealed one. docs/format.md draws the directory.
//
// The waiting batches of all tables share one write and one fsync of the journal, a tidwall log,
// and are then copied to their segments without a sync. A large group skips the journal and syncs
// its own segment. Upkeep syncs the segments that are still pending when a journal file grows old,
// and then removes that file, so a stuck table pins nothing. Start-up restores segments from the journal.
//
// Everything is safe for concurrent use, except that a queue has at most one Head at a time,
// which belongs to one goroutine. Every file is reached through Options.FS.
//
// # Locks
//
// A goroutine takes locks in the order of this list. Those of the first group may be held while
// waiting for the disk; those of the second never are.
//
//	Queue.keyLocks       one key, then one stream: from the check for a repeat until the fsync
//	quarantine.moving    replaying, dropping or verifying an entry; making one that a caller's key names
//	retention.resending  one Resend at a time
//	Store.pausing        paused.json
//	Queue.writing        Queue.open, its log and its marker; the order of new segments
//	Queue.verifying      each segment's trustedUntil, resynced and forgotten
//	upkeep.running       one round of upkeep, or one reread of a segment, at a time
//	journal.writing      one commit at a time. Its leader releases Queue.writing for each queue in it
//	segmentDir.changing  syncing or removing a segment's log, and renaming its marker
//	reserve.mu           the RESERVE file
//	keyWindow.saving     the files of keys, and each generation's size
//	streams.saving       the file of gaps
//	retention.mu         the retained pieces, their directories and their timer
//
//	Store.mu             Store.queues
//	Queue.mu             the rest of Queue; each segment's state, dueBecause and waiters
//	space.mu, keyWindow.mu, streams.mu, quarantine.mu, journal.mu, upkeep.mu, tidyDisk.mu, Store.randomMu
//	                     their own fields; no other lock is taken under these
package wal

import "errors"

// The errors that are not faults of the disk.
var (
	ErrFull          = errors.New("the write-ahead log is full")
	ErrTooLarge      = errors.New("the batch is larger than the write-ahead log may ever hold")
	ErrTooManyTables = errors.New("too many tables have rows waiting (limits.max_tables)")
	ErrClosed        = errors.New("the write-ahead log is closed")
	ErrPosition      = errors.New("another sender has moved the stream on")
	ErrNoStore       = errors.New("not a data directory")
	ErrNoEntry       = errors.New("no such entry in quarantine")
	ErrNotReplayable = errors.New("damaged bytes can be exported and dropped, but not replayed")
)

// The causes of a Rejection that the server had no part in.
var (
	ErrDamaged             = errors.New("the batch was damaged on the proxy's disk")
	ErrOriginalQuarantined = errors.New("the first request with this key was acknowledged, then refused by the server, and went to quarantine")
)
