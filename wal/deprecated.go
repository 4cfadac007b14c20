package wal

import (
	"errors"
	"os"
)

// Cargo is the former name of Head.
//
// Deprecated: Use Head.
type Cargo = Head

// Verdict is the former name of Answered.
//
// Deprecated: Use Answered.
const Verdict = Answered

// Depart calls MarkSending.
//
// Deprecated: Use MarkSending.
func (h *Head) Depart(flight Flight) error { return h.MarkSending(flight) }

// Return calls MarkUnsent.
//
// Deprecated: Use MarkUnsent.
func (h *Head) Return() error { return h.MarkUnsent() }

// Spend calls ConfirmPart.
//
// Deprecated: Use ConfirmPart.
func (h *Head) Spend(landed int) error { return h.ConfirmPart(landed) }

// Spool is Scratch on the real disk, whatever Options.FS is.
//
// Deprecated: Use Scratch.
func (s *Store) Spool() (*os.File, error) {
	file, err := os.CreateTemp(s.path(scratchDir), "spool")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
