// Package segment defines the stored bytes: headers, records, checksums, zstd and tokens. It
// decides nothing about files or syncing.
//
// A segment is a run of log entries, each a uvarint length and one record:
//
//	+----------+---------+------+----------+------------+--------+----------+
//	| "cwR\xC1"| CRC-32C | kind | meta len | frames len | meta   | frames   |
//	| 4        | 4       | 1    | 4        | 4          |        |          |
//	+----------+---------+------+----------+------------+--------+----------+
//
// The checksum covers the segment's ID and everything after itself, so a record that a producer
// embeds in its data, or that is left over from another file, never passes. The first two records
// are copies of the Header, and more may follow anywhere. In the others, meta lists the batches and frames is their data as zstd
// frames, ready to be sent. docs/format.md draws the rest.
//
// No type here is safe for concurrent use, except the immutable Layout and Index.
package segment

// Version is the stored format that this release writes. It reads all earlier ones.
const Version = 2
