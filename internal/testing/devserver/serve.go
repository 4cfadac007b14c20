package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

//go:embed users.xml
var usersXML []byte

const configXML = `<clickhouse>
  <users_config>%[1]s/users.xml</users_config>
  <display_name>node-%[3]d</display_name>
  <query_log><database>system</database><table>query_log</table></query_log>
  <part_log><database>system</database><table>part_log</table></part_log>%[2]s
</clickhouse>
`

// serverXML is what libchdb takes as arguments.
const serverXML = `
  <path>%[1]s/server/</path>
  <access_control_path>%[1]s/server/access/</access_control_path>
  <logger><level>error</level><console>0</console><log>%[1]s/server.log</log></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>%[2]d</http_port>
  <mark_cache_size>268435456</mark_cache_size>
  <mlock_executable>false</mlock_executable>`

type serveCommand struct {
	Dir      string   `required:"" type:"path" help:"Data directory; created if missing."`
	Port     int      `default:"8123" help:"HTTP port on 127.0.0.1."`
	Timezone string   `default:"UTC" help:"The server's time zone."`
	TCPPort  int      `help:"Port of the native protocol, over which shards talk; none by default."`
	Shards   []string `placeholder:"PORT[*WEIGHT]" help:"The native ports of the cluster dev, one for each shard."`
	Profile  string   `placeholder:"XML" help:"Settings and constraints of the default profile."`
}

// Run turns this process into the server, so that a signal to its id reaches the engine.
func (c *serveCommand) Run() error {
	// The engine reads the C environment, which only exec is sure to set.
	if os.Getenv("TZ") != c.Timezone {
		self, err := os.Executable()
		if err = errors.Join(err, os.Setenv("TZ", c.Timezone)); err != nil {
			return err
		}
		return syscall.Exec(self, os.Args, os.Environ())
	}
	if binary := os.Getenv("CLICKHOUSE_BINARY"); binary != "" {
		return c.execServer(binary)
	}
	library, err := engineLibrary()
	if err == nil {
		return c.runLibrary(library)
	}
	if _, missing := exec.LookPath("clickhouse"); missing != nil {
		return fmt.Errorf("found no ClickHouse to run; install npm or a `clickhouse` binary: %w", err)
	}
	return c.execServer("clickhouse")
}

func (c *serveCommand) writeConfig(extra string) (string, error) {
	file := filepath.Join(c.Dir, "config.xml")
	if c.TCPPort != 0 {
		extra += fmt.Sprintf("<tcp_port>%d</tcp_port>", c.TCPPort)
	}
	if len(c.Shards) > 0 {
		extra += "<remote_servers><dev>"
		for _, shard := range c.Shards {
			port, weight, _ := strings.Cut(shard, "*")
			extra += fmt.Sprintf("<shard><weight>%s</weight><replica><host>127.0.0.1</host><port>%s</port></replica></shard>", cmp.Or(weight, "1"), port)
		}
		extra += "</dev></remote_servers>"
	}
	users := bytes.Replace(usersXML, []byte("<default/>"), []byte("<default>"+c.Profile+"</default>"), 1)
	return file, errors.Join(
		os.MkdirAll(c.Dir, 0o755),
		os.WriteFile(filepath.Join(c.Dir, "users.xml"), users, 0o644),
		os.WriteFile(file, fmt.Appendf(nil, configXML, html.EscapeString(c.Dir), extra, c.Port), 0o644),
	)
}

func (c *serveCommand) execServer(binary string) error {
	path, err := exec.LookPath(binary)
	if err != nil {
		return err
	}
	file, err := c.writeConfig(fmt.Sprintf(serverXML, html.EscapeString(c.Dir), c.Port))
	if err != nil {
		return err
	}
	// The watchdog would fork, and SIGKILL to this id would miss the server.
	environ := append(os.Environ(), "CLICKHOUSE_WATCHDOG_ENABLE=0")
	return syscall.Exec(path, []string{path, "server", "--config-file=" + file}, environ)
}

// The listener lives as long as the query list runs, so the last query never ends.
const listenForever = "SYSTEM START LISTEN HTTP; " +
	"SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size=1, log_queries=0 FORMAT Null"

func (c *serveCommand) runLibrary(library string) error {
	file, err := c.writeConfig("")
	if err != nil {
		return err
	}
	// The system database is in memory here; leftover log tables would block SYSTEM FLUSH LOGS.
	if err := os.RemoveAll(filepath.Join(c.Dir, "db/data/system")); err != nil {
		return err
	}
	queries := listenForever
	if c.TCPPort != 0 {
		// HTTP comes last, so that an answer to /ping means that both ports are open.
		queries = "SYSTEM START LISTEN TCP; " + queries
	}
	return callEngine(library, []string{
		"clickhouse", "--path=" + c.Dir + "/db", "--config-file=" + file,
		"--logger.log=" + c.Dir + "/server.log", "--log-level=error", "--logger.console=0",
		"--listen_host=127.0.0.1", "--http_port=" + strconv.Itoa(c.Port), "--query=" + queries,
	})
}
