package wal

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// A segment's state is the name of an empty file. Renaming it is atomic and needs no free space,
// which appending to the journal would.
const (
	// journaledMarker is for an open segment whose records have all been durable in the journal
	// before they were written to its log.
	journaledMarker = "open,journal"
	// openMarker is for any other, whose last record may not be durable.
	openMarker   = "open"
	sealedPrefix = "sealed="
)

func isOpenMarker(name string) bool { return name == openMarker || name == journaledMarker }

// Why a segment was sealed.
const (
	sealedByInterval = "interval"
	sealedBySize     = "size"
	sealedByLayout   = "layout"
	sealedByFlush    = "flush"
	sealedByWaiter   = "waiter"
	sealedByBarrier  = "barrier"
	sealedByQuota    = "quota"
	sealedByFault    = "fault"
	sealedByRestart  = "restart"
	sealedByShutdown = "shutdown"
	sealedByReplay   = "replay"
	// SealedByResend marks a retained piece, which ClickHouse has confirmed before.
	SealedByResend = "resend"
	// SealedByLostMarker marks a segment whose marker was missing or damaged. Any of its batches may
	// have been delivered before, under tokens that are no longer known.
	SealedByLostMarker = "unmarked"
	// sealedUnsynced marks a segment that start-up could read but not sync.
	sealedUnsynced = "unsynced"
)

// roundAfterLostMarker is beyond any real Round. The lost marker may have said that a token was
// spent on a part of its piece, and under that token the server would drop the rest.
const roundAfterLostMarker = 1_000_000

// Flight is a send that may have landed: of the batches from Progress.From up to To.
type Flight struct {
	To int
	// Endpoint is the id of the server that it went to.
	Endpoint string
	// Node and Tables identify the server process and the tables that took it. Each is empty or up
	// to 8 hex digits, and means nothing to this package.
	Node, Tables string
	// Digest is the end of its token. The marker has room for 32 bytes of it.
	Digest string
	// Window names the servers that remember its token. It is empty if the table does not deduplicate.
	Window string
	// Since is when it began, to the millisecond.
	Since time.Time
	// Repeated means that it may have been sent more than once.
	Repeated bool
}

// Progress is how far a segment has been delivered.
type Progress struct {
	// SealedBy is empty while the segment is open.
	SealedBy string
	// From and End bound the numbers of the batches that are left.
	From, End int
	// Round counts the calls of Head.ConfirmPart. It goes into the tokens, to make them new.
	Round int
	// Flight is nil when nothing from From on can have landed.
	Flight *Flight
}

// MayHaveLanded reports whether ClickHouse may have the first batches that are left.
func (p Progress) MayHaveLanded() bool { return p.Flight != nil || p.queuedAgain() }

// queuedAgain reports whether the batches may have been delivered before they were last queued.
func (p Progress) queuedAgain() bool {
	return p.SealedBy == SealedByResend || p.SealedBy == SealedByLostMarker
}

// state is what a marker says.
type state struct {
	Progress
	// size is the segment's extent: bytes of the log beyond it were never acknowledged.
	size int64
	// rows counts the rows of the batches that are left.
	rows int64
	// uncounted is how many of those stand for a verbatim batch with any number of rows.
	uncounted int64
	// unsavedKeys makes start-up read the segment for its idempotency keys.
	unsavedKeys bool
}

// remove takes batches that have left out of the counts.
func (s *state) remove(rows, uncounted int64) {
	s.rows, s.uncounted = max(0, s.rows-rows), max(0, s.uncounted-uncounted)
}

func (s state) finished() bool { return s.SealedBy != "" && s.From >= s.End }

func (s state) marker() string {
	name := fmt.Sprintf("%s%s,size=%d,rows=%d,from=%d,end=%d", sealedPrefix, s.SealedBy, s.size, s.rows, s.From, s.End)
	if s.uncounted > 0 {
		name += fmt.Sprintf(",uncounted=%d", s.uncounted)
	}
	if s.Round > 0 {
		name += fmt.Sprintf(",round=%d", s.Round)
	}
	if s.unsavedKeys {
		name += ",keys=1"
	}
	if f := s.Flight; f != nil {
		name += fmt.Sprintf(",sent=%d,to=%d,endpoint=%s,digest=%s,window=%s", f.Since.UnixMilli(), f.To, f.Endpoint, f.Digest, f.Window)
		if f.Node != "" {
			name += ",node=" + f.Node
		}
		if f.Tables != "" {
			name += ",tables=" + f.Tables
		}
		if f.Repeated {
			name += ",again"
		}
	}
	return name
}

func parseMarker(name string) (s state, ok bool) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(name, ",") {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	number := func(key string) int64 {
		n, _ := strconv.ParseUint(fields[key], 10, 63) // the round trip below finds a bad one
		return int64(n)
	}
	s = state{
		Progress: Progress{SealedBy: fields["sealed"], From: int(number("from")), End: int(number("end")), Round: int(number("round"))},
		size:     number("size"), rows: number("rows"), uncounted: number("uncounted"), unsavedKeys: number("keys") == 1,
	}
	if fields["sent"] != "" {
		sent, _ := strconv.ParseInt(fields["sent"], 10, 64)
		_, again := fields["again"]
		s.Flight = &Flight{
			To: int(number("to")), Since: time.UnixMilli(sent), Repeated: again,
			Endpoint: fields["endpoint"], Digest: fields["digest"], Window: fields["window"], Node: fields["node"], Tables: fields["tables"],
		}
	}
	if s.SealedBy == "" || s.From > s.End || s.marker() != name {
		return state{}, false
	}
	return s, true
}

// setMarker changes a directory's marker, not yet durably. An empty old name creates it.
func setMarker(disk vfs.FS, dir, old, name string) error {
	path := filepath.Join(dir, name)
	if old != "" {
		return disk.Rename(filepath.Join(dir, old), path)
	}
	file, err := disk.OpenFile(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	return file.Close()
}
