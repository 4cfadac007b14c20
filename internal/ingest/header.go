package ingest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// A client builds its rows from the header, so nothing in them shows that the table has changed.
// The header is therefore compared with the server's columns, a few times in a row and then once a second.
const (
	headerCheckEvery   = time.Second
	headerCheckBurst   = 5
	headerCheckTimeout = time.Second
)

// Header is what a client must know before it can send blocks of the Native format. It never changes.
type Header struct {
	// Sent are the columns that the blocks must have, and Table all that the table has.
	Sent, Table []chtype.Column
}

// routeHeader is a route's header, which is made when it is first needed.
type routeHeader struct {
	once   sync.Once
	header *Header
	// cause says why header is nil.
	cause  string
	checks *rate.Limiter
}

// Header returns the same pointer while nothing has changed. The error may be a *DirectError.
func (in *Insert) Header(ctx context.Context) (_ *Header, err error) {
	if in.route.schema == nil {
		return nil, Unreachable.Errorf("The columns of %s have not been seen yet, and ClickHouse cannot be asked for them now", in.route.table)
	}
	h := in.route.makeHeader()
	if h.header == nil || h.checks.Allow() && in.hasOtherColumns(ctx) {
		if fresh, _ := in.core.catalog.Refresh(ctx, in.route.table); fresh != in.route.schema {
			if in.route, err = in.core.renewRoute(ctx, in.who, &in.head); err != nil {
				return nil, err
			}
			return in.Header(ctx)
		}
	}
	if _, refused := errors.AsType[*format.Error](in.route.planErr); refused {
		return nil, in.route.planErr
	} else if h.header == nil {
		return nil, in.who.notQueued(h.cause)
	}
	return h.header, nil
}

func (in *Insert) hasOtherColumns(ctx context.Context) bool {
	endpoint := in.core.cluster.Pick()
	if endpoint == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, headerCheckTimeout)
	defer cancel()
	columns, err := endpoint.Server().Columns(ctx, in.route.table)
	if err != nil && clickhouse.Code(err) == 0 {
		endpoint.Suspect()
	}
	return clickhouse.ClosedToUs(err) || err == nil && !slices.Equal(columns, in.route.schema.Columns)
}

func (rt *route) makeHeader() *routeHeader {
	h := &rt.header
	h.once.Do(func() {
		h.checks = rate.NewLimiter(rate.Every(headerCheckEvery), headerCheckBurst)
		all, materialized := rt.schema.Columns, IsOn(rt.verbatim.Settings["insert_allow_materialized_columns"])
		var sent []chtype.Column
		for _, name := range rt.name.columns {
			i := slices.IndexFunc(all, func(c chtype.Column) bool { return c.Name == name })
			if i < 0 || !all[i].Insertable() && (!materialized || all[i].DefaultKind != chtype.Materialized) {
				h.cause = "a column that the table does not take"
				return
			}
			sent = append(sent, all[i])
		}
		if sent == nil {
			sent = slices.DeleteFunc(chtype.Layout(all), func(c chtype.Column) bool { return c.DefaultKind == chtype.Ephemeral })
		}
		for _, c := range sent {
			if !format.CanCopy(chtype.OneLine(c.Type)) {
				h.cause = "blocks of the type " + c.Type + ", whose size only the server can tell"
				return
			}
		}
		h.header = &Header{Sent: sent, Table: all}
	})
	return h
}
