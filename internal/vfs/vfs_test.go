package vfs

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	tidwall "github.com/tidwall/wal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestALogIsTidwalls(t *testing.T) {
	dir := t.TempDir()
	records := [][]byte{bytes.Repeat([]byte("a"), 1<<20), []byte("second")}
	log, err := OS{}.CreateLog(dir)
	must(t, err)
	for _, record := range records {
		must(t, log.Append(record))
	}
	must(t, log.Close())
	again, err := tidwall.Open(dir, nil)
	must(t, err)
	defer again.Close()
	for i, want := range records {
		if got, err := again.Read(uint64(i + 1)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("entry %d has %d bytes, %v", i+1, len(got), err)
		}
	}
}

func TestWriteFileReplacesAFileAndStepsOverALeftover(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "file")
	must(t, MkdirAll(OS{}, dir))
	must(t, os.WriteFile(path+".tmp0", []byte("left by a crash"), filePerm))
	for _, want := range []string{"a longer text", "short", ""} {
		must(t, WriteFile(OS{}, path, []byte(want)))
		if got, err := ReadFile(OS{}, path); err != nil || string(got) != want {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	if files, _ := os.ReadDir(dir); len(files) != 2 {
		t.Fatalf("the directory holds %v", files)
	}
}
