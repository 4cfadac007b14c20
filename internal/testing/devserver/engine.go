package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
	"github.com/gofrs/flock"
)

const engineVersion = "26.7.3-stable.1"

var enginePackages = map[string]string{
	"linux/amd64":  "@chdb/lib-linux-x64-gnu",
	"linux/arm64":  "@chdb/lib-linux-arm64-gnu",
	"darwin/amd64": "@chdb/lib-darwin-x64",
	"darwin/arm64": "@chdb/lib-darwin-arm64",
}

// The engine runs its query on the calling thread, and wants the main thread's large stack.
func init() { runtime.LockOSThread() }

// callEngine runs clickhouse-local inside this process, and returns only if that stops.
// SYSTEM START LISTEN works through chdb_query_cmdline, not through chdb_connect.
func callEngine(library string, args []string) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	var run func(argc int32, argv **byte) uintptr
	var resultError func(result uintptr) string
	purego.RegisterLibFunc(&run, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, handle, "chdb_result_error")

	argv := make([]*byte, len(args)+1)
	for i, arg := range args {
		argv[i] = &append([]byte(arg), 0)[0]
	}
	result := run(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	return fmt.Errorf("ClickHouse stopped: %s", resultError(result))
}

// engineLibrary returns libchdb's path, unpacking it into the user's cache on first use.
func engineLibrary() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "libchdb", engineVersion)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	library := filepath.Join(dir, "libchdb.so")
	if _, err := os.Stat(library); err == nil {
		return library, nil
	}
	return library, download(library)
}

func download(library string) error {
	name, ok := enginePackages[runtime.GOOS+"/"+runtime.GOARCH]
	if !ok {
		return errors.New("libchdb is not published for this platform")
	}
	if _, err := exec.LookPath("npm"); err != nil {
		return err
	}
	// A fixed name, so that the next attempt clears away an interrupted one.
	scratch := library + ".download"
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	fmt.Fprintf(os.Stderr, "Fetching the ClickHouse engine with npm, once, into %s (about 550 MB)\n", filepath.Dir(library))
	npm := exec.Command("npm", "pack", "--loglevel=error", name+"@"+engineVersion)
	npm.Dir, npm.Stderr = scratch, os.Stderr
	archive, err := npm.Output()
	if err != nil {
		return fmt.Errorf("npm pack %s: %w", name, err)
	}
	unpacked := filepath.Join(scratch, "libchdb.so")
	if err := extract(filepath.Join(scratch, strings.TrimSpace(string(archive))), "package/libchdb.so", unpacked); err != nil {
		return err
	}
	return os.Rename(unpacked, library)
}

func extract(archive, member, target string) error {
	in, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer in.Close()
	unzipped, err := gzip.NewReader(in)
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if err != nil {
			return fmt.Errorf("looking for %s in %s: %w", member, archive, err)
		}
		if header.Name != member {
			continue
		}
		out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, files)
		return errors.Join(err, out.Close())
	}
}
