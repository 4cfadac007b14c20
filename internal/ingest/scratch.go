package ingest

import (
	"errors"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
)

// storage is where a body is kept as it was sent: in memory while there is some to spare, and
// then in a scratch file.
type storage struct{ *Body }

func (s storage) Memory(bytes int64) bool { return s.pages.Grow(bytes) }

// File waits until there is room for all of a body whose size is known, so that such bodies take
// turns and do not each get half way.
func (s storage) File(kept int64) (body.File, error) {
	if err := s.scratch.Wait(s.ctx, s.size-kept, turnTimeout); err != nil {
		return nil, scratchError(err)
	}
	file, err := s.core.store.ScratchInQuota(s.ctx)
	if err != nil {
		return nil, err
	}
	return scratchFile{file, s.Body}, nil
}

type scratchFile struct {
	body.File
	body *Body
}

func (f scratchFile) WriteAt(p []byte, offset int64) (int, error) {
	share := &f.body.scratch
	if err := share.Wait(f.body.ctx, offset+int64(len(p)), timeoutFor(share)); err != nil {
		return 0, scratchError(err)
	}
	return f.File.WriteAt(p, offset)
}

func scratchError(err error) error {
	if errors.Is(err, budget.ErrTooLarge) {
		return TooLarge.Errorf("The body is too large for storage.max_disk, half of which is for bodies that are being received")
	}
	return asShortage(Busy.Errorf("Other bodies that are being received hold their half of storage.max_disk"))
}
