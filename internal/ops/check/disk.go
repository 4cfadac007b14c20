package check

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

const (
	fsyncTries  = 21
	fsyncBudget = 3 * time.Second
	slowFsync   = 50 * time.Millisecond

	// The statfs types of Linux filesystems that are gone after a reboot, or with their container.
	tmpfsMagic   = 0x01021994
	overlayMagic = 0x794c7630
)

func (c *checker) disk() {
	const subject = "disk"
	dir := nearestExisting(c.cfg.Storage.Dir)
	var stats syscall.Statfs_t
	median, err := timeFsync(dir)
	if err == nil {
		err = syscall.Statfs(dir, &stats)
	}
	if err != nil {
		c.add(Fail, subject, "set storage.dir to a directory that this user can write", "%v", err)
		return
	}
	level, fix := OK, ""
	if median > slowFsync {
		level, fix = Warn, "use a faster disk, or send more rows in each request"
	}
	c.add(level, subject, fix, "an append and fsync in %s takes %s (median); each ack waits for one", dir, median.Round(time.Microsecond))

	if stats.Type == tmpfsMagic || stats.Type == overlayMagic {
		c.add(Warn, subject, "put storage.dir on a persistent volume",
			"%s is in memory or in a container's own layer; pending rows go when that goes", dir)
	}
	free := config.Size(stats.Bavail) * config.Size(stats.Bsize)
	if room := free + used(c.cfg.Storage.Dir); room < c.cfg.Storage.MaxDisk {
		c.add(Warn, subject, "lower storage.max_disk, or enlarge the volume",
			"the filesystem has room for %s, so it would fill before the quota of %s", room, c.cfg.Storage.MaxDisk)
	}
}

// nearestExisting returns dir, or the parent in which the proxy would create it.
func nearestExisting(dir string) string {
	for {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

func timeFsync(dir string) (median time.Duration, err error) {
	file, err := os.CreateTemp(dir, ".check-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	var times []time.Duration
	for first := time.Now(); len(times) < fsyncTries && time.Since(first) < fsyncBudget; {
		start := time.Now()
		if _, err := file.WriteString(rand.Text()); err != nil {
			return 0, err
		}
		if err := file.Sync(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

// used skips what it cannot read, since a running proxy removes files meanwhile.
func used(dir string) (total config.Size) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += config.Size(info.Size())
		}
		return nil
	})
	return total
}
