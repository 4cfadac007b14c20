package ingest

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func TestAResentStreamStoresOnlyTheRowsThatWereDamaged(t *testing.T) {
	disk := memdisk.New(1)
	onDisk(t, disk, func(t *testing.T, core *Core, who *Caller) {
		insert, err := core.PrepareCareful(t.Context(), who, segment.Table{Name: "t"}, CarefulOptions{Reader: careful.Options{Format: "json"}})
		check(t, err)
		// send sends the rows from from up to to, whose ids are their numbers.
		send := func(from, to int64) {
			var text strings.Builder
			for id := from; id < to; id++ {
				fmt.Fprintf(&text, "{\"id\":%d}\n", id)
			}
			stream, err := insert.OpenStream(t.Context(), StreamOptions{Source: strings.NewReader(text.String()), Name: "s"})
			check(t, err)
			defer stream.Close()
			if last, err := stream.Run(t.Context(), Resume{From: from, HasFrom: true}, new(postedRows)); err != nil || last.Rows != to {
				t.Fatalf("rows %d to %d: %+v, %v", from, to, last, err)
			}
		}
		for from := int64(0); from < 15; from += 3 {
			send(from, from+3)
			for _, path := range disk.Files() {
				if info, _ := disk.Process().Stat(path); filepath.Base(path) == vfs.LogFile && (from == 3 || from == 9) {
					check(t, disk.Damage(path, info.Size()-30, 30))
				}
			}
		}
		if time.Sleep(time.Second); insert.Position("s") != 3 {
			t.Fatalf("the position is %d", insert.Position("s"))
		}
		// A sender who has only later rows goes on. One who has all fills the gaps.
		send(15, 17)
		send(0, 19)
		send(0, 19)

		head, err := insert.queue.Take()
		check(t, err)
		defer head.Close()
		var ids []int
		check(t, head.Piece(0, head.End()).Each(func(_ int, _ segment.Meta, data io.Reader) error {
			rows, err := io.ReadAll(data)
			// A row is a flag and eight bytes.
			for at := 1; at < len(rows); at += 9 {
				ids = append(ids, int(rows[at]))
			}
			return err
		}))
		if got := fmt.Sprint(ids); got != "[0 1 2 6 7 8 12 13 14 15 16 3 4 5 9 10 11 17 18]" {
			t.Fatalf("the log holds %s", got)
		}
	})
}
