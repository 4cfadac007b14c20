package client

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Unreachable is the verdict on a proxy that could not be asked.
const Unreachable = "unreachable"

const askedAtOnce = 64

// Fleet is the status of several proxies, worst first.
type Fleet struct {
	Proxies []Member `json:"proxies"`
}

// Member is one proxy of a fleet. It has a Status or an error.
type Member struct {
	URL     string         `json:"url"`
	Verdict string         `json:"verdict"`
	Status  *report.Status `json:"status,omitempty"`
	Error   string         `json:"error,omitempty"`
	Err     error          `json:"-"`
}

// Verdict returns the worst proxy's.
func (f Fleet) Verdict() string { return f.Proxies[0].Verdict }

// Survey asks the proxies side by side, so that one that hangs holds up no other.
func Survey(ctx context.Context, proxies []*Client) Fleet {
	members := make([]Member, len(proxies))
	var asking errgroup.Group
	asking.SetLimit(askedAtOnce)
	for i, proxy := range proxies {
		asking.Go(func() error {
			if status, err := proxy.Status(ctx); err != nil {
				members[i] = Member{URL: proxy.address, Verdict: Unreachable, Error: err.Error(), Err: err}
			} else {
				members[i] = Member{URL: proxy.address, Verdict: status.Verdict, Status: &status}
				proxy.adaptCommands(status)
			}
			return nil
		})
	}
	_ = asking.Wait() // the errors are in the members
	slices.SortStableFunc(members, func(a, b Member) int { return severity(b.Verdict) - severity(a.Verdict) })
	return Fleet{members}
}

// adaptCommands makes the advice run where this command does, which may not be the proxy's host.
func (c *Client) adaptCommands(status report.Status) {
	troubles := slices.Clone(status.Troubles)
	for _, table := range status.Tables {
		troubles = append(troubles, table.Troubles...)
	}
	for _, trouble := range troubles {
		for i, step := range trouble.Steps {
			if step.Args != nil {
				trouble.Steps[i].Command = report.Command(step.Args, c.Flags()...)
			}
		}
	}
}

func severity(verdict string) int {
	if verdict == Unreachable {
		return report.Severity(report.Attention) + 1
	}
	return report.Severity(verdict)
}
