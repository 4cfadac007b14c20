package wal

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAScratchFileCountsTowardTheQuotaUntilItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxBytes: 100 << 10, Retain: time.Hour})
		r.add(noise(50 << 10))
		must(t, r.take().Confirm(1, 0))
		file, err := r.ScratchInQuota(t.Context())
		must(t, err)
		_, err = file.WriteAt(make([]byte, 90<<10), 0)
		if disk := r.Disk(); err != nil || disk.UsedBytes < 90<<10 || disk.RetainedBytes != 0 {
			t.Errorf("%v, with %+v", err, disk)
		}
		if _, err := file.WriteAt(make([]byte, 20<<10), 90<<10); !errors.Is(err, ErrFull) {
			t.Errorf("past the quota: %v", err)
		}
		if _, err := r.try(noise(50<<10), ""); !errors.Is(err, ErrFull) {
			t.Errorf("a batch beside it: %v", err)
		}
		must(t, file.Close())
		r.add(noise(50 << 10))
	})
}
