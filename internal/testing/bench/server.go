package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// endpoint is ClickHouse, or something that stands in for it.
type endpoint struct {
	// url holds no credentials.
	url     *url.URL
	account *url.Userinfo
}

func (e endpoint) request(ctx context.Context, method, path, body string) (*http.Request, error) {
	r, err := http.NewRequestWithContext(ctx, method, e.url.String()+path, strings.NewReader(body))
	if err == nil && e.account != nil {
		password, _ := e.account.Password()
		r.SetBasicAuth(e.account.Username(), password)
	}
	return r, err
}

// Without keep-alive no request races the server's idle timeout, and none is left open in the proxy.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (e endpoint) exchange(ctx context.Context, method, path, body string) (status int, text string, err error) {
	r, err := e.request(ctx, method, path, body)
	if err != nil {
		return 0, "", err
	}
	reply, err := client.Do(r)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	all, err := io.ReadAll(reply.Body)
	return reply.StatusCode, strings.TrimSpace(string(all)), err
}

// call wants a 200.
func (e endpoint) call(ctx context.Context, method, path, body string) (string, error) {
	status, text, err := e.exchange(ctx, method, path, body)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s%s answered %d: %.500s", e.url, path, status, text)
	}
	return text, err
}

func (e endpoint) post(ctx context.Context, path, body string) error {
	_, err := e.call(ctx, http.MethodPost, path, body)
	return err
}

// flush returns once chproxy-wal has delivered all that it has acknowledged.
func (e endpoint) flush(ctx context.Context) error { return e.post(ctx, "/v1/flush?timeout=30m", "") }

// server is ClickHouse and this run's database in it.
type server struct {
	endpoint
	version, database string
}

func openServer(ctx context.Context, address string) (*server, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--clickhouse must be a URL like http://user:password@host:8123")
	}
	s := &server{
		endpoint: endpoint{&url.URL{Scheme: u.Scheme, Host: u.Host}, u.User},
		database: "chproxy_wal_bench_" + strings.ToLower(rand.Text()[:8]),
	}
	if s.version, err = s.call(ctx, http.MethodPost, "/", "SELECT version()"); err != nil {
		return nil, err
	}
	return s, s.post(ctx, "/", "CREATE DATABASE "+s.database)
}

// close has its own context, since it also follows an interrupt.
func (s *server) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	return s.post(ctx, "/", "DROP DATABASE "+s.database+" SYNC")
}

// createTables returns the full names of n new tables. Only one set exists at a time.
func (s *server) createTables(ctx context.Context, of shape, n int) ([]string, error) {
	// The last set's merges would take the next measurement's CPU.
	for _, statement := range []string{"DROP DATABASE %s SYNC", "CREATE DATABASE %s"} {
		if err := s.post(ctx, "/", fmt.Sprintf(statement, s.database)); err != nil {
			return nil, err
		}
	}
	tables := make([]string, n)
	for i := range tables {
		tables[i] = fmt.Sprintf("%s.logs_%d", s.database, i)
		// Bodies repeat, and a service that makes every table replicated would drop the repeats.
		statement := fmt.Sprintf("CREATE TABLE %s (%s) ENGINE = MergeTree ORDER BY (service, ts) SETTINGS replicated_deduplication_window = 0", tables[i], of.columns)
		if err := s.post(ctx, "/", statement); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// awaitRows returns once the tables hold that many rows between them.
func (s *server) awaitRows(ctx context.Context, want int64) error {
	query := fmt.Sprintf("SELECT sum(total_rows) FROM system.tables WHERE database = '%s'", s.database)
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		text, err := s.call(ctx, http.MethodPost, "/", query)
		if err != nil {
			return err
		}
		got, err := strconv.ParseInt(text, 10, 64)
		if err != nil || got >= want {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("only %d of %d acknowledged rows arrived", got, want)
		}
	}
}
