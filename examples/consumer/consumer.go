package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"
)

// Checkpoint is a consumer's place in one partition. With Kafka, Next is the committed offset and
// Until goes in the commit's metadata.
type Checkpoint struct {
	// Next is the first offset that the proxy has not acknowledged.
	Next int64 `json:"next"`
	// Until, if above Next, ends a batch that may have been sent already.
	Until int64 `json:"until"`
}

// Partition is an ordered log of JSON messages, with a durable checkpoint.
type Partition interface {
	// Name is the same for every consumer of the partition, and is never used for other messages.
	Name() string
	// Read returns the messages from an offset on: as many as exist, up to most.
	Read(from, most int64) ([][]byte, error)
	Load() (Checkpoint, error)
	Commit(Checkpoint) error
}

// Consumer copies a partition to a table, each message once.
type Consumer struct {
	Partition Partition
	// URL is the table's insert route.
	URL       string
	Client    *http.Client
	BatchSize int64
}

// Step copies one batch and returns its size. The process may die at any point in it.
func (c *Consumer) Step(ctx context.Context) (int, error) {
	at, err := c.Partition.Load()
	if err != nil {
		return 0, err
	}
	// A retry must be the same batch. If offsets 0-99 were stored and a restart read 0-149, the
	// key would be new and a hundred rows would be stored twice.
	size, retry := c.BatchSize, at.Until > at.Next
	if retry {
		size = at.Until - at.Next
	}
	messages, err := c.Partition.Read(at.Next, size)
	switch {
	case err != nil:
		return 0, err
	case retry && int64(len(messages)) != size:
		// Fewer rows under the same key would be acknowledged, and the rest never sent.
		return 0, fmt.Errorf("offsets %d to %d cannot all be read again", at.Next, at.Until-1)
	case len(messages) == 0:
		return 0, nil
	case !retry:
		at.Until = at.Next + int64(len(messages))
		if err := c.Partition.Commit(at); err != nil {
			return 0, err
		}
	}

	key := fmt.Sprintf("%s/%d-%d", c.Partition.Name(), at.Next, at.Until-1)
	if err := c.insert(ctx, key, bytes.Join(messages, []byte("\n"))); err != nil {
		return 0, err
	}
	return len(messages), c.Partition.Commit(Checkpoint{Next: at.Until})
}

// insert repeats the request until it is acknowledged or refused for good.
func (c *Consumer) insert(ctx context.Context, key string, rows []byte) error {
	for {
		status, reply, err := c.post(ctx, key, rows)
		switch {
		case err != nil:
			log.Printf("%s: %v", key, err)
		case status == http.StatusOK: // also for "duplicate": true
			return nil
		case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
			log.Printf("%s: %d %s", key, status, reply)
		default:
			return fmt.Errorf("%s was refused: %s", key, reply)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Consumer) post(ctx context.Context, key string, rows []byte) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(rows))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/x-ndjson")
	request.Header.Set("Idempotency-Key", key)
	response, err := c.Client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	return response.StatusCode, bytes.TrimSpace(reply), err
}
