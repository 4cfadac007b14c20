// Command consumer shows end-to-end acknowledgement: it commits an offset only after the proxy's
// ack, and makes each retry the same batch under the same key. consumer.go is the part to copy.
// So that it runs without a broker, its partition is a file with one JSON message a line.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: consumer FILE http://127.0.0.1:8124/v1/insert/TABLE")
	}
	path, err := filepath.Abs(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	c := Consumer{Partition: filePartition(path), URL: os.Args[2], Client: &http.Client{Timeout: time.Minute}, BatchSize: 1000}
	for {
		n, err := c.Step(context.Background())
		if err != nil {
			log.Fatal(err)
		} else if n == 0 {
			return
		}
		log.Printf("committed %d messages", n)
	}
}

// filePartition is the path of a small file that is only appended to. Its checkpoint lies beside it.
type filePartition string

func (f filePartition) Name() string { return string(f) }

func (f filePartition) Read(from, most int64) ([][]byte, error) {
	text, err := os.ReadFile(string(f))
	whole := text[:bytes.LastIndexByte(text, '\n')+1]
	lines := slices.Collect(bytes.Lines(whole))
	end := int64(len(lines))
	return lines[min(from, end):min(from+most, end)], err
}

func (f filePartition) Load() (at Checkpoint, err error) {
	text, err := os.ReadFile(string(f) + ".checkpoint")
	if errors.Is(err, fs.ErrNotExist) {
		return at, nil
	} else if err != nil {
		return at, err
	}
	err = json.Unmarshal(text, &at)
	return at, err
}

func (f filePartition) Commit(at Checkpoint) error {
	text, err := json.Marshal(at)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(string(f)+".checkpoint", text, 0o600); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(string(f)))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
