package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/send"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

type sendCommand struct {
	Table string   `required:"" placeholder:"[DB.]TABLE" help:"Where the rows go."`
	Files []string `arg:"" optional:"" name:"file" help:"JSON, JSON Lines, CSV or TSV, plain or compressed, or Parquet. None, or -, is standard input."`
	client.Options

	Format      string        `placeholder:"json|csv|tsv|parquet" help:"By default from the extension, or else json."`
	Columns     string        `placeholder:"A,B,…" help:"The fields of CSV or TSV that has no header, in order."`
	SkipUnknown bool          `help:"Leave out fields that are no column of the table."`
	DateOrder   string        `enum:",dmy,mdy" default:"" placeholder:"dmy|mdy" help:"How to read a date such as 03/04/2024."`
	DecimalMark string        `enum:",point,comma" default:"" placeholder:"point|comma" help:"How to read a number such as 1,234."`
	OnError     string        `enum:"refuse,quarantine" default:"refuse" help:"With quarantine, bad rows are set aside and the rest is loaded."`
	DryRun      bool          `help:"Check the rows and store none."`
	NoCheck     bool          `help:"Do not check a whole file before storing its first row."`
	Force       bool          `xor:"stream" help:"Load a file whole, even if it has been loaded before."`
	Stream      string        `xor:"stream" placeholder:"NAME" help:"Count one file's rows under this name, and not under its path and content."`
	RetryFor    time.Duration `placeholder:"DURATION" help:"Give up after so long an outage. By default never, or after 10s if the proxy has not answered once."`
}

func (sendCommand) Help() string {
	return `Exits 0 only when every row is acknowledged. It waits out restarts of the proxy and a full log.

A file is checked whole before any of it is stored. Run again, the same file at the same path goes on where it stopped, for as long as the proxy remembers it (30 days, or until the table is emptied); --force loads it once more. A file that has changed or grown is a new file and is loaded whole; to load only its new rows, give the same --stream on every run.

Standard input is stored as it comes and stops at the first bad row, unless --on-error=quarantine.

Examples:

	chproxy-wal send --table events 2024-*.csv.gz
	chproxy-wal send --table events --columns id,time,message no-header.csv
	chproxy-wal send --table events --force part-0.parquet
	chproxy-wal send --table events --dry-run export.json
	tail -F app.log | chproxy-wal send --table logs --on-error=quarantine
	psql -c '\copy orders to stdout csv header' | chproxy-wal send --table shop.orders --format csv`
}

func (c *sendCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	c.Format = strings.ToLower(c.Format)
	if len(c.Files) == 0 {
		c.Files = []string{"-"}
	}
	// A mistyped name should not come to light after an hour of loading.
	for _, name := range c.Files {
		info, err := os.Stat(name)
		switch regular := name != "-" && err == nil && info.Mode().IsRegular(); {
		case c.Stream != "" && (!regular || len(c.Files) > 1) && (name == "-" || err == nil):
			return errors.New("--stream takes exactly one regular file")
		case name == "-":
		case err != nil:
			return err
		case info.IsDir():
			return fmt.Errorf("%s is a directory; name the files in it", name)
		}
	}
	sender := &send.Sender{Client: proxy, Table: c.Table, RetryFor: c.RetryFor, Params: url.Values{"on_error": {c.OnError}}}
	if c.SkipUnknown {
		sender.Params.Set("skip_unknown", "1")
	}
	if c.Columns != "" {
		sender.Params.Set("columns", c.Columns)
	}
	if c.DateOrder != "" {
		sender.Params.Set("date_order", c.DateOrder)
	}
	if c.DecimalMark != "" {
		sender.Params.Set("decimal_mark", c.DecimalMark)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	for i, name := range c.Files {
		if err := c.sendOne(ctx, sender, name); err != nil {
			if left := len(c.Files) - i - 1; left > 0 {
				return fmt.Errorf("%w; %s not begun", err, display.Count(left, "more file was", "more files were"))
			}
			return err
		}
	}
	return nil
}

func (c *sendCommand) sendOne(ctx context.Context, sender *send.Sender, name string) (err error) {
	view := &sendView{name: name, verb: "acknowledged", terminal: display.IsTerminal(os.Stderr)}
	sender.Watcher = view
	var in send.Input
	if name == "-" {
		view.name, in = "standard input", send.NewPipe(os.Stdin, c.Format)
		if display.IsTerminal(os.Stdin) {
			view.note("reading rows from the terminal; end with Ctrl-D")
			view.terminal = false
		}
	} else {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
			in = send.NewPipe(file, c.Format)
		} else if view.file, err = send.NewFile(ctx, file, c.Format, c.Stream); err != nil {
			return fmt.Errorf("%s: %w; none of it was sent", name, err)
		} else {
			in = view.file
		}
	}

	if c.Columns != "" && slices.Contains([]string{"", "json", send.Parquet}, in.Format()) {
		return fmt.Errorf("%s: --columns is for CSV and TSV; if it is either, give --format csv or --format tsv", view.name)
	}
	if view.forced = c.Force && view.file != nil; view.forced {
		if err := sender.Renew(ctx, view.file); err != nil {
			return view.failure(err, in, send.Result{})
		}
	}

	var result send.Result
	if c.DryRun || view.file != nil && !c.NoCheck && c.OnError != "quarantine" {
		view.verb = "checked"
		result, err = sender.Check(ctx, in)
		if view.clear(); err != nil {
			return view.failure(err, in, send.Result{Rows: result.Earlier, Earlier: result.Earlier})
		}
		view.verb = "acknowledged"
	}
	if c.DryRun {
		say("%s: %s checked%s, and none stored", view.name, display.Rows(result.Rows-result.Earlier), remarks(result, "would go"))
		return nil
	}
	result, err = sender.Send(ctx, in)
	if view.clear(); err != nil {
		return view.failure(err, in, result)
	}
	if result.Rows > 0 && result.Rows == result.Earlier {
		say("%s: already loaded, %s; to load it once more, %s", view.name, display.Rows(result.Rows), c.howToRepeat())
	} else {
		say("%s: %s acknowledged%s", view.name, display.Rows(result.Rows-result.Earlier), remarks(result, "went"))
	}
	return nil
}

func (c *sendCommand) howToRepeat() string {
	if c.Stream != "" {
		return "give a new --stream NAME"
	}
	return "give --force"
}

func remarks(r send.Result, went string) (text string) {
	if r.Earlier > 0 {
		text += fmt.Sprintf(", after %s of an earlier run", display.Rows(r.Earlier))
	}
	if r.Quarantined > 0 {
		text += fmt.Sprintf("; %s %s to quarantine", display.Count(r.Quarantined, "bad row", "bad rows"), went)
	}
	return text
}

const (
	redrawEvery = 100 * time.Millisecond
	// maxNamedRows keeps a stream of bad rows from flooding a log. Quarantine has them all.
	maxNamedRows = 100
)

// sendView shows one input's transfer on standard error.
type sendView struct {
	name, verb string
	// file is nil for a pipe.
	file             *send.File
	terminal, forced bool

	drawn time.Time
	named int
}

func (v *sendView) Advanced(r send.Result) {
	// A pipe's last count before a silence must not be left out.
	if !v.terminal || v.file != nil && time.Since(v.drawn) < redrawEvery {
		return
	}
	text := display.Rows(r.Rows) + " " + v.verb
	if v.file != nil {
		text = fmt.Sprintf("%3d%%  %s", v.file.Percent(), text)
	}
	if r.Quarantined > 0 {
		text += ", " + display.Count(r.Quarantined, "bad", "bad")
	}
	fmt.Fprint(os.Stderr, "\r\x1b[K", text)
	v.drawn = time.Now()
}

func (v *sendView) clear() {
	if !v.drawn.IsZero() {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		v.drawn = time.Time{}
	}
}

func (v *sendView) note(text string) {
	v.clear()
	display.Line(os.Stderr, "%s: %s", v.name, text)
}

func (v *sendView) Delayed(cause string) { v.note("waiting: " + cause) }
func (v *sendView) Resumed()             { v.note("going on") }

func (v *sendView) SetAside(rows []report.BadRow) {
	for _, row := range rows {
		if v.named++; v.named <= maxNamedRows {
			text := inFlags.Replace(row.Describe())
			if v.file != nil && v.file.Format() == send.Parquet {
				text = "row" + strings.TrimPrefix(text, "line")
			}
			v.note(text)
		} else if v.named == maxNamedRows+1 {
			v.note("further bad rows are not shown; see `chproxy-wal quarantine list`")
		}
	}
}

// inFlags turns the route's advice into this command's.
var inFlags = strings.NewReplacer(
	"set skip_unknown=1", "give --skip-unknown", "set date_order=", "give --date-order=", "date_order=", "--date-order=",
	"set decimal_mark=", "give --decimal-mark=", "decimal_mark=", "--decimal-mark=", "a Content-Type or ?format=", "--format",
	"set columns=", "give --columns ",
)

// failure says what went wrong, what is stored, and how to go on without storing it twice.
func (v *sendView) failure(err error, in send.Input, r send.Result) error {
	cause, refused := err.Error(), false
	if errors.Is(err, context.Canceled) {
		cause = "interrupted"
	} else if refusal, ok := errors.AsType[*client.Error](err); ok && len(refusal.BadRows) > 0 {
		v.named = 0
		v.SetAside(refusal.BadRows)
		cause, refused = "refused", true
		switch first := refusal.BadRows[0]; {
		case first.Column == "" && in.Format() == "":
			cause += " (it was read as JSON, for want of --format)"
		case first.Value != "": // any other fault leaves the rest unreadable
			cause += " (--on-error=quarantine would set bad rows aside)"
		}
	}
	switch {
	case r.Rows == 0 && refused:
		return fmt.Errorf("%s: %s; none of it is stored", v.name, cause)
	case r.Rows == 0:
		return fmt.Errorf("%s: %s", v.name, cause)
	case v.file == nil:
		return fmt.Errorf("%s: %s; acknowledged up to there: %s", v.name, cause, display.Rows(r.Rows))
	case v.forced:
		return fmt.Errorf("%s: %s; acknowledged up to there: %s. To go on, run again with --stream %s in place of --force",
			v.name, cause, display.Rows(r.Rows), in.Stream())
	}
	return fmt.Errorf("%s: %s; acknowledged up to there: %s. Run again to go on, and if the file has changed by then, add --stream %s",
		v.name, cause, display.Rows(r.Rows), in.Stream())
}
