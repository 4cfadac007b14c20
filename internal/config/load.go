package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

const (
	envPrefix   = "CHPROXY_WAL_"
	maxFileSize = MiB
)

// Flags are the command line's say. Empty fields say nothing.
type Flags struct {
	// File is the TOML file; with none, the defaults stand in for it.
	File       string
	Listen     string
	ClickHouse string
	DataDir    string
	// UnixSocket and NativeListen have no flag. They are for the sockets that systemd passes.
	UnixSocket, NativeListen string
}

// Load reads the file, then environ (as from os.Environ), then the other flags, each overriding
// the one before. It reads the files that hold secrets, and checks the result.
func Load(flags Flags, environ []string) (*Config, error) {
	c := Default()
	c.flags = flags
	if flags.File != "" {
		values, err := readTOML(flags.File)
		if err == nil {
			err = c.apply(values)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flags.File, err)
		}
	}
	values, err := fromEnvironment(environ)
	if err == nil {
		err = c.apply(values)
	}
	if err != nil {
		return nil, fmt.Errorf("environment: %w", err)
	}
	if err := c.apply(flags.values()); err != nil {
		return nil, fmt.Errorf("command line: %w", err)
	}
	if err := c.readSecrets(); err != nil {
		return nil, err
	}
	if err := c.validate(); err != nil {
		return nil, err
	}
	return c, nil
}

// layer is what one source says, by section and key, in the shape that the TOML library gives.
type layer map[string]any

func (l layer) get(section, key string) (value any, ok bool) {
	keys, _ := l[section].(map[string]any)
	value, ok = keys[key]
	return value, ok
}

func (l layer) has(section, key string) bool {
	value, ok := l.get(section, key)
	return ok && value != ""
}

func (l layer) put(section, key, value string) {
	if value == "" {
		return
	}
	keys, ok := l[section].(map[string]any)
	if !ok {
		keys = map[string]any{}
		l[section] = keys
	}
	keys[key] = value
}

// apply lays one source over c. A secret and its file are one setting, so a later source that
// gives either replaces both.
func (c *Config) apply(l layer) error {
	if err := l.splitURL(); err != nil {
		return fmt.Errorf("clickhouse.url: %w", err)
	}
	if l.has("clickhouse", "password") || l.has("clickhouse", "password_file") {
		c.ClickHouse.Password, c.ClickHouse.PasswordFile = "", ""
	}
	if l.has("server", "admin_token") || l.has("server", "admin_token_file") {
		c.Server.AdminToken, c.Server.AdminTokenFile = "", ""
	}
	return assign(reflect.ValueOf(c).Elem(), "", map[string]any(l))
}

func (f Flags) values() layer {
	l := layer{}
	l.put("server", "listen", f.Listen)
	l.put("server", "unix_socket", f.UnixSocket)
	l.put("server", "native_listen", f.NativeListen)
	l.put("clickhouse", "url", f.ClickHouse)
	l.put("storage", "dir", f.DataDir)
	return l
}

// Kubernetes injects variables of these forms for a service named, say, chproxy-wal-clickhouse.
var serviceLink = regexp.MustCompile(`^\w+(_SERVICE_(HOST|PORT)\w*=|_PORT_\d+_\w+=|_PORT=(tcp|udp)://)`)

// fromEnvironment takes an empty variable as unset, which is how Compose passes on a missing one.
func fromEnvironment(environ []string) (layer, error) {
	l := layer{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(name, envPrefix)
		if !ours || serviceLink.MatchString(variable) {
			continue
		}
		section, key, _ := strings.Cut(strings.ToLower(rest), "_")
		keys, known := fieldByKey(reflect.ValueOf(Config{}), section)
		if !known {
			continue
		}
		if keys.Kind() != reflect.Struct {
			return nil, fmt.Errorf("%s: [[%s]] can be set only in the file", name, section)
		}
		if _, known := fieldByKey(keys, key); !known {
			return nil, fmt.Errorf("%s: %w", name, unknownKey(keys, section+"."+key))
		}
		l.put(section, key, value)
	}
	return l, nil
}

var (
	leadingKey = regexp.MustCompile(`^\s*([\w.]+)\s*=`)
	secretKey  = regexp.MustCompile(`password|token|url`)
)

func readTOML(file string) (layer, error) {
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	values := map[string]any{}
	err = toml.Unmarshal([]byte(text), &values)
	var syntax *toml.DecodeError
	if !errors.As(err, &syntax) {
		return values, err
	}
	row, _ := syntax.Position()
	lines := strings.Split(text, "\n")
	line := lines[max(0, min(row, len(lines))-1)]
	place := fmt.Sprintf("line %d", row)
	if key := leadingKey.FindStringSubmatch(line); key != nil {
		place += ", key " + key[1]
	}
	// The library's message may quote the value.
	if secretKey.MatchString(line) {
		return nil, fmt.Errorf("%s: not valid TOML; give the key once, with its value in quotes", place)
	}
	return nil, fmt.Errorf("%s: %w", place, syntax)
}

// readText reads a small file as editors save it, with or without a byte order mark.
func readText(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(maxFileSize)+1))
	switch {
	case err != nil:
		return "", err
	case Size(len(data)) > maxFileSize:
		return "", fmt.Errorf("the file is larger than %s", maxFileSize)
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("the file is not UTF-8 text; save it as UTF-8")
	}
	return strings.TrimPrefix(string(data), "\ufeff"), nil
}

// secretField is a key that has a twin which ends in _file.
type secretField struct {
	key   string
	value *Secret
	file  string
}

func (c *Config) secrets() []secretField {
	all := []secretField{
		{"clickhouse.password", &c.ClickHouse.Password, c.ClickHouse.PasswordFile},
		{"server.admin_token", &c.Server.AdminToken, c.Server.AdminTokenFile},
	}
	for i, p := range c.Producers {
		all = append(all, secretField{fmt.Sprintf("producers[%d].token", i+1), &c.Producers[i].Token, p.TokenFile})
	}
	return all
}

func (c *Config) readSecrets() (err error) {
	for _, s := range c.secrets() {
		err = cmp.Or(err, readSecret(s.key, s.value, s.file))
	}
	return err
}

func readSecret(key string, secret *Secret, file string) error {
	if file == "" {
		return nil
	}
	if *secret != "" {
		return fmt.Errorf("%s_file: give this or %s, not both", key, key)
	}
	var err error
	if *secret, err = ReadSecret(file); err != nil {
		return fmt.Errorf("%s_file: %w", key, err)
	}
	return nil
}

// ReadSecret returns a file's content without its final line break.
func ReadSecret(file string) (Secret, error) {
	text, err := readText(file)
	secret := Secret(strings.TrimRight(text, "\r\n"))
	// An empty token would let anyone in, and is what a secret that failed to mount looks like.
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", file)
	}
	return secret, err
}
