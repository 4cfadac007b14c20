package chtest

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Account is a ClickHouse user.
type Account struct{ User, Password string }

// The accounts of a server that this package starts, beside `default` with no password.
var (
	// Writer may read and insert, but run no DDL.
	Writer = Account{"writer", "p&ss+w0rd#%"}
	// Inserter may only insert into grants.allowed, which a test must create on a private server.
	Inserter = Account{"inserter", "inserter-password"}
	// Reader may only select.
	Reader = Account{"reader", "reader-password"}
	// Loader may read the database loading, and insert into or drop its tables whose names start with t.
	Loader = Account{"loader", "loader-password"}
	// Tenant may only insert id and s into grants.allowed, has grants as its default database, and
	// has a profile with a parse setting and a constraint of its own.
	Tenant = Account{"tenant", "tenant-password"}
)

// Header returns the account as Basic authentication.
func (a Account) Header() http.Header {
	return http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(a.User+":"+a.Password))}}
}

// sign adds the account to a request that names none, unless it is the one that goes without saying.
func (a Account) sign(r Request) Request {
	header := http.Header{}
	for name, values := range r.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	named := r.Params.Has("user") || header.Get("Authorization") != "" || header.Get("X-ClickHouse-User") != ""
	if !named && a != (Account{User: "default"}) {
		maps.Copy(header, a.Header())
	}
	r.Header = header
	return r
}

// admin is the shared server's own account.
func admin() Account {
	u, err := url.Parse(os.Getenv("CLICKHOUSE_URL"))
	if err != nil || u.User == nil {
		return Account{User: "default"}
	}
	password, _ := u.User.Password()
	return Account{u.User.Username(), password}
}

// Dedup ends a CREATE TABLE whose table honours deduplication tokens.
const Dedup = "SETTINGS non_replicated_deduplication_window = 10000"

// Server is a real ClickHouse, as one test sees it.
type Server struct {
	// URL holds no credentials.
	URL string
	Account
	t      testing.TB
	engine *engine // nil for the shared server
}

type engine struct {
	dir   string
	flags []string
	port  int
	run   *process
}

var engines sync.Map // a URL → *engine

func newEngine(flags ...string) (*engine, error) {
	w, err := openWorkspace()
	if err != nil {
		return nil, err
	}
	port, err := reservePort()
	if err != nil {
		return nil, err
	}
	if !slices.Contains(flags, "--tcp-port") {
		native, err := reservePort()
		if err != nil {
			return nil, err
		}
		flags = append(flags, "--tcp-port", strconv.Itoa(native))
	}
	e := &engine{dir: filepath.Join(w.dir, "clickhouse-"+strconv.Itoa(port)), flags: flags, port: port}
	if err := os.Mkdir(e.dir, 0o700); err != nil {
		return nil, err
	}
	engines.Store(e.url(), e)
	return e, e.start()
}

func (e *engine) url() string { return "http://127.0.0.1:" + strconv.Itoa(e.port) }

func (e *engine) start() error {
	binary, err := build("internal/testing/devserver")
	if err != nil {
		return err
	}
	log := filepath.Join(e.dir, "output.log")
	e.run, err = spawn(log, os.Environ(), binary, append([]string{"serve", "--dir", e.dir, "--port", strconv.Itoa(e.port)}, e.flags...)...)
	if err == nil {
		err = e.run.await(e.url(), 8*time.Minute) // the first start downloads the engine
	}
	if err != nil {
		return fmt.Errorf("starting ClickHouse: %w\n%s%s", err, tail(log), tail(filepath.Join(e.dir, "server.log")))
	}
	return nil
}

var sharedURL = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("CLICKHOUSE_URL"); given != "" {
		u, err := url.Parse(given)
		if err != nil {
			return "", fmt.Errorf("CLICKHOUSE_URL: %w", err)
		}
		return u.Scheme + "://" + u.Host, nil
	}
	e, err := newEngine()
	if err != nil {
		return "", err
	}
	return e.url(), nil
})

// Shared returns the server that all tests of this binary share, starting it on first use.
func Shared(t testing.TB) *Server {
	t.Helper()
	base, err := sharedURL()
	Must(t, err)
	return &Server{URL: base, Account: admin(), t: t}
}

// Private starts a server for this test alone, in the given time zone ("" for UTC).
func Private(t testing.TB, zone string) *Server {
	t.Helper()
	return private(t, "--timezone", cmp.Or(zone, "UTC"))
}

// WithProfile starts a server for this test alone. profile is XML with the settings and
// constraints that all its accounts have.
func WithProfile(t testing.TB, profile string) *Server {
	t.Helper()
	return private(t, "--profile", profile)
}

// Shards starts one server for each weight, for this test alone. They form the cluster dev.
func Shards(t testing.TB, profile string, weights ...int) []*Server {
	t.Helper()
	var ports, shards []string
	for _, weight := range weights {
		_, port, _ := strings.Cut(FreeAddress(t), ":")
		ports, shards = append(ports, port), append(shards, fmt.Sprintf("%s*%d", port, weight))
	}
	var servers []*Server
	for _, port := range ports {
		servers = append(servers, private(t, "--profile", profile, "--tcp-port", port, "--shards", strings.Join(shards, ",")))
	}
	return servers
}

func private(t testing.TB, flags ...string) *Server {
	t.Helper()
	e, err := newEngine(flags...)
	Must(t, err)
	t.Cleanup(func() {
		e.run.kill()
		Must(t, os.RemoveAll(e.dir))
	})
	return &Server{URL: e.url(), Account: Account{User: "default"}, t: t, engine: e}
}

// Kill ends a private server with SIGKILL.
func (s *Server) Kill() {
	s.t.Helper()
	if s.engine == nil {
		s.t.Fatal("only a private server can be killed")
	}
	s.engine.run.kill()
}

// For returns the server as a subtest sees it.
func (s *Server) For(t testing.TB) *Server {
	own := *s
	own.t = t
	return &own
}

// NativeAddress returns where the server speaks the native protocol.
func (s *Server) NativeAddress() string {
	s.t.Helper()
	u, err := url.Parse(s.URL)
	Must(s.t, err)
	if e, ok := engines.Load(s.URL); ok {
		flags := e.(*engine).flags
		return net.JoinHostPort(u.Hostname(), flags[slices.Index(flags, "--tcp-port")+1])
	}
	return net.JoinHostPort(u.Hostname(), s.SQL("SELECT tcpPort()"))
}

// Dir returns the directory of a private server.
func (s *Server) Dir() string { return s.engine.dir }

// Restart kills a private server if it runs, and starts it with the same port and tables.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	Must(s.t, s.engine.start())
}

// Do sends a request, as the server's own account unless it names another.
func (s *Server) Do(r Request) Reply { return Do(s.URL, s.sign(r)) }

// SQL runs a statement that must succeed, and returns its output without the last line break.
func (s *Server) SQL(query string) string {
	s.t.Helper()
	return s.result(query, s.Do(Request{Params: Params("wait_end_of_query", "1"), Body: query}))
}

func (s *Server) result(query string, reply Reply) string {
	s.t.Helper()
	if !reply.OK() {
		s.t.Fatalf("ClickHouse refused %.300q: %s", query, reply)
	}
	return reply.Text()
}

// Database is a database that only one test uses. Its Do and SQL run inside it.
type Database struct {
	*Server
	Name string
}

// NewDatabase creates a database on the shared server, and drops it when the test ends.
func NewDatabase(t testing.TB) *Database {
	t.Helper()
	return Shared(t).NewDatabase()
}

// NewDatabase creates a database that lasts until the test ends.
func (s *Server) NewDatabase() *Database {
	s.t.Helper()
	name := "test_" + strings.ToLower(rand.Text()[:12])
	s.SQL("CREATE DATABASE " + name)
	if s.engine == nil {
		s.t.Cleanup(func() { s.SQL("DROP DATABASE IF EXISTS " + name) })
	}
	return &Database{Server: s, Name: name}
}

// Do sends a request with this database as the current one, unless it names another.
func (d *Database) Do(r Request) Reply {
	params := Params("database", d.Name)
	maps.Copy(params, r.Params)
	r.Params = params
	return d.Server.Do(r)
}

// SQL runs a statement that must succeed, and returns its output without the last line break.
func (d *Database) SQL(query string) string {
	d.t.Helper()
	return d.result(query, d.Do(Request{Params: Params("wait_end_of_query", "1"), Body: query}))
}

// Int runs a query that returns one integer.
func (d *Database) Int(query string) int {
	d.t.Helper()
	n, err := strconv.Atoi(d.SQL(query))
	Must(d.t, err)
	return n
}

// Create makes a MergeTree table with a deduplication window, and returns "database.name".
func (d *Database) Create(name, columns string) string {
	d.t.Helper()
	d.SQL(fmt.Sprintf("CREATE TABLE %s (%s) ENGINE = MergeTree ORDER BY tuple() %s", name, columns, Dedup))
	return d.Name + "." + name
}

// Insert posts rows directly. params are names and values in turn.
func (d *Database) Insert(table, format, body string, params ...string) Reply {
	return d.Do(insertRequest(table, format, body, params))
}
