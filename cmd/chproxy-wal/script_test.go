package main_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// TestScripts drives the built binary as an operator would. Each script has a database $DB of its
// own at $CLICKHOUSE, a link to it at $LINK, and a proxy to start on the directory ./data.
func TestScripts(t *testing.T) {
	t.Parallel()
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, run := range map[string]func(*scriptWorld, *testscript.TestScript, []string){
		"sql":     (*scriptWorld).sql,
		"private": (*scriptWorld).private,
		"proxy":   (*scriptWorld).control,
		"link":    (*scriptWorld).setLink,
		"insert":  (*scriptWorld).insert,
		"exits":   (*scriptWorld).exits,
		"until":   (*scriptWorld).until,
		"capture": (*scriptWorld).capture,
		"spoil":   (*scriptWorld).spoil,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			run(ts.Value(scriptKey{}).(*scriptWorld), ts, args)
		}
	}
	testscript.Run(t, testscript.Params{Dir: "testdata/script", Setup: setUpScript, Cmds: commands, RequireExplicitExec: true})
}

type scriptKey struct{}

type scriptWorld struct {
	t     testing.TB
	db    *chtest.Database
	link  *chtest.Link
	proxy *chtest.Proxy
}

func setUpScript(env *testscript.Env) error {
	t := env.T().(testing.TB)
	w := &scriptWorld{t: t, db: chtest.NewDatabase(t)}
	w.link = chtest.NewLink(t, w.db.URL)
	w.proxy = chtest.NewProxy(t, chtest.ProxyOptions{ClickHouse: w.link.URL, DataDir: filepath.Join(env.WorkDir, "data")})
	env.Defer(w.proxy.Kill) // before the script's directory goes
	env.Values[scriptKey{}] = w
	env.Setenv("PATH", filepath.Dir(chtest.Binary(t))+string(os.PathListSeparator)+env.Getenv("PATH"))
	env.Setenv("DB", w.db.Name)
	env.Setenv("CLICKHOUSE", w.db.URL)
	env.Setenv("LINK", w.link.URL)
	env.Setenv("CHPROXY_WAL_URL", w.proxy.URL)
	env.Setenv("CHPROXY_WAL_CLICKHOUSE_USER", w.db.User)
	env.Setenv("CHPROXY_WAL_CLICKHOUSE_PASSWORD", w.db.Password)
	return nil
}

// sql QUERY prints the result.
func (w *scriptWorld) sql(ts *testscript.TestScript, args []string) {
	_, err := ts.Stdout().Write([]byte(w.db.SQL(strings.Join(args, " ")) + "\n"))
	ts.Check(err)
}

// private points sql, $DB and $CLICKHOUSE at a server of the script's own.
func (w *scriptWorld) private(ts *testscript.TestScript, _ []string) {
	w.db = chtest.Private(w.t, "").NewDatabase()
	ts.Setenv("DB", w.db.Name)
	ts.Setenv("CLICKHOUSE", w.db.URL)
}

// proxy start [CONFIG], or proxy kill.
func (w *scriptWorld) control(ts *testscript.TestScript, args []string) {
	if args[0] == "kill" {
		w.proxy.Kill()
		return
	}
	if len(args) > 1 {
		w.proxy.Config = os.Expand(ts.ReadFile(args[1]), ts.Getenv)
	}
	w.proxy.Start()
}

// link up, or link down.
func (w *scriptWorld) setLink(_ *testscript.TestScript, args []string) {
	if args[0] == "up" {
		w.link.Up()
	} else {
		w.link.Down()
	}
}

// insert TABLE FORMAT BODY must be acknowledged.
func (w *scriptWorld) insert(ts *testscript.TestScript, args []string) {
	if reply := w.proxy.Insert(w.db.Name+"."+args[0], args[1], args[2]); !reply.OK() {
		ts.Fatalf("not acknowledged: %s", reply)
	}
}

func exitCode(ts *testscript.TestScript, args []string) string {
	err := ts.Exec(args[0], args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return strconv.Itoa(exit.ExitCode())
	}
	ts.Check(err)
	return "0"
}

// exits CODE PROGRAM ARG... is exec with an exact exit code.
func (w *scriptWorld) exits(ts *testscript.TestScript, args []string) {
	if got := exitCode(ts, args[1:]); got != args[0] {
		ts.Fatalf("the exit code is %s", got)
	}
}

// until PATTERN PROGRAM ARG... repeats the program until its output matches.
func (w *scriptWorld) until(ts *testscript.TestScript, args []string) {
	chtest.Eventually(w.t, "output matches "+args[0], func() bool {
		exitCode(ts, args[1:])
		return regexp.MustCompile(args[0]).MatchString(ts.ReadFile("stdout"))
	})
}

// capture NAME PATTERN sets a variable to the pattern's group in the last output.
func (w *scriptWorld) capture(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// spoil flips a byte in the last record but one of each pending log.
func (w *scriptWorld) spoil(ts *testscript.TestScript, _ []string) {
	magic := []byte("cwR\xC1")
	ts.Check(filepath.WalkDir(w.proxy.DataDir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // empty for a directory
		if last := bytes.LastIndex(data, magic); err == nil && last > 8 {
			data[last-8] ^= 0xff
			return os.WriteFile(path, data, 0o600)
		}
		return err
	}))
}
