// Package format turns the data of an INSERT into stored rows (see chtype.Layout).
//
// Its promise has three parts. Rows that it writes are, bit for bit, the rows that ClickHouse
// would have stored, quirks included. An *Error means that ClickHouse would surely refuse the
// data. Whatever lies between is ErrUnsure, and the caller lets the server parse the data instead.
//
// A Schema resolves a table's columns into Encoders once. A Plan adds a format, a column list and
// settings, and its Transcode drives one format's reader over a sliding window of the body:
//
//	body → window (decoder) → Scanner → Encoder → RowWriter → stored rows
//
// Schema, Plan and Encoder are immutable and may be shared between goroutines. A Scanner or a
// RowWriter belongs to one goroutine; they are exported for readers with stricter rules.
package format
