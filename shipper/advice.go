package shipper

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// refusalShownFor is how long a request that was refused for lack of room stays in the status.
	refusalShownFor = 10 * time.Second
	// unansweredAfter is how long an attempt may take before the status says so.
	unansweredAfter = 10 * time.Second
	// attentionAfter is how long a server that is up may fail a table before an operator is asked to look.
	attentionAfter = 5 * time.Minute
	// growingAfter is how long a backlog is watched before the status says that it does not shrink.
	growingAfter = 30 * time.Second

	outageProblem  = "ClickHouse is unreachable."
	accountProblem = "ClickHouse refuses the proxy's account."
)

// remedy is what an error needs that does not pass by itself.
type remedy uint8

const (
	noRemedy remedy = iota
	createTable
	addGrant
	correctAccount
	correctSetting
	unlockSetting
	mendGateway
)

func remedyOf(err error) remedy {
	gateway, _ := errors.AsType[*clickhouse.GatewayError](err)
	switch code := clickhouse.Code(err); {
	case clickhouse.Has(code, clickhouse.MissingTable):
		return createTable
	case code == proto.ErrAccessDenied:
		return addGrant
	case clickhouse.Has(code, clickhouse.WrongCredentials):
		return correctAccount
	case code == proto.ErrUnknownSetting:
		return correctSetting
	case code == proto.ErrSettingConstraintViolation || code == proto.ErrReadonly:
		return unlockSetting
	case code == proto.ErrSyntaxError || errors.Is(err, clickhouse.ErrNoSummary),
		gateway != nil && gateway.Status < http.StatusInternalServerError && gateway.Status != http.StatusTooManyRequests:
		return mendGateway
	}
	return noRemedy
}

// adviser turns what was observed into troubles. Their problems hold no figures of one table, so
// that the summary can tell each once.
type adviser struct {
	clientFlags, serveFlags []string
	reachable               bool
}

func (a adviser) call(text string, args ...string) report.Step {
	return report.Step{Text: text, Args: args, Command: report.Command(args, a.clientFlags...)}
}

func (a adviser) check(text string, args ...string) report.Step {
	return report.Step{Text: text + ", on the proxy's host", Command: report.Command(append([]string{"check"}, args...), a.serveFlags...)}
}

func signalStep(text, signal string) report.Step {
	return report.Step{Text: text + ", then on the proxy's host", Command: fmt.Sprintf("kill -%s %d", signal, os.Getpid())}
}

func accountStep() report.Step {
	return signalStep("Correct clickhouse.user or its password in the configuration file", "HUP")
}

func (a adviser) diskStep(disk report.Disk) report.Step {
	if strings.HasPrefix(disk.Error, wal.ErrFull.Error()) {
		return signalStep("Room comes back as the backlog ships and quarantine is emptied. To give it more, raise storage.max_disk", "USR2")
	}
	return a.check("Free or mend the disk. To try it")
}

func (a adviser) onTable(t report.Table, seen observation) []report.Trouble {
	troubles := []report.Trouble{}
	add := func(verdict, problem string, steps ...report.Step) {
		troubles = append(troubles, report.Trouble{Verdict: verdict, Tables: []string{t.Table}, Problem: problem, Steps: append([]report.Step{}, steps...)})
	}
	listQuarantine := a.call("See what is there, and why", "quarantine", "list", "--table="+t.Table)
	if t.Full {
		add(report.Attention, "Inserts are refused, since the table's disk quota is used up by its backlog or its quarantine.",
			signalStep("To give it more, raise storage.max_disk_per_table or its max_disk", "USR2"))
	}

	switch remedy := remedyOf(seen.err); {
	case t.Paused:
		add(report.Waiting, "Shipping is paused.", a.call("When the table is ready", "resume", t.Table))
	case t.PendingSegments == 0:
	case !a.reachable:
		add(report.Waiting, outageProblem)
	case remedy == createTable:
		add(report.Attention, "The table does not exist. Its rows ship once it is created.",
			a.call("If it is gone for good or was renamed, move its rows to quarantine", "set-aside", "--all", t.Table))
	case remedy == addGrant:
		add(report.Attention, "The proxy's account lacks a grant.", a.check("To get the GRANT statement", t.Table))
	case remedy == correctAccount:
		add(report.Attention, accountProblem, accountStep())
	case remedy == correctSetting:
		add(report.Attention, "ClickHouse does not know a setting.", signalStep("Correct it under [[tables]]", "USR2"))
	case remedy == unlockSetting:
		add(report.Attention, "The profile of the proxy's account forbids what shipping needs.", a.check("To see which setting to allow", t.Table))
	case remedy == mendGateway:
		add(report.Attention, "Something between the proxy and ClickHouse refuses or changes its inserts. "+
			"It must pass a chunked POST with Content-Encoding: zstd, and the reply's X-ClickHouse headers.", a.check("To try it", "--prove"))
	case max(seen.failingFor, seen.unansweredFor) >= attentionAfter:
		add(report.Attention, "ClickHouse is up, but has taken none of these rows for over five minutes.",
			a.call("If the oldest rows are the cause, let the later ones pass", "set-aside", t.Table))
	case seen.err != nil:
		add(report.Waiting, "The last attempt to ship failed. The rows are safe on disk, and it is tried again.")
	case seen.unansweredFor >= unansweredAfter:
		add(report.Waiting, "ClickHouse has not answered an INSERT for over 10 s. The rows are safe on disk.")
	case seen.behindFor >= growingAfter && seen.shrunkBy <= 0:
		add(report.Waiting, "Rows arrive faster than ClickHouse takes them, so the backlog grows.")
	}

	if t.DamagedBytes > 0 {
		add(report.Attention, "Bytes were damaged on the proxy's disk.", listQuarantine)
	}
	if t.QuarantinedRows > 0 {
		add(report.Attention, "Rows are in quarantine.", listQuarantine,
			a.call("When the cause is mended", "quarantine", "replay", "--table="+t.Table))
	}
	return troubles
}

// onProxy returns the troubles that belong to no table. shortage is from metrics.Shortage.
func (a adviser) onProxy(status report.Status, shortage string) []report.Trouble {
	troubles := []report.Trouble{}
	add := func(verdict, problem string, steps ...report.Step) {
		troubles = append(troubles, report.Trouble{Verdict: verdict, Tables: []string{}, Problem: problem, Steps: append([]report.Step{}, steps...)})
	}
	if status.Disk.Error != "" {
		add(report.Attention, fmt.Sprintf("Inserts are refused: %s.", status.Disk.Error), a.diskStep(status.Disk))
	}
	if shortage != "" {
		add(report.Attention, fmt.Sprintf("Requests were just refused: %s.", shortage), signalStep("If that goes on, raise the limit", "USR2"))
	}
	if slices.ContainsFunc(status.Endpoints, func(e report.Endpoint) bool { return e.Up && e.AccountError != "" }) {
		add(report.Attention, accountProblem, accountStep())
	}
	if !a.reachable {
		add(report.Waiting, fmt.Sprintf("%s Its backlog of %s is safe on disk, and ships when it is back.", outageProblem, rowsText(pendingRows(status.Tables))))
		return troubles
	}
	for _, e := range status.Endpoints {
		if !e.Up {
			add(report.Healthy, e.URL+" is down, and another endpoint takes the rows.")
		}
	}
	return troubles
}
