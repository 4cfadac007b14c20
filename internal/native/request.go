package native

import (
	"bytes"
	"cmp"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

// This file reads what a client sends, but for blocks.

// The revisions of the protocol that we speak. Both sides use the lower of theirs, so a newer
// client keeps to ours.
const (
	newestRevision = format.BlockRevision
	oldestRevision = int(proto.FeatureServerLogs)
	// eventsInInsert is the first at which a client may wait for profile events after each block.
	eventsInInsert proto.Feature = 54456
)

// The limits on the strings of a packet.
const (
	maxHello = 16 << 10
	// maxFields covers a query's id, client, settings and parameters. ClickHouse's HTTP interface
	// allows a URL as much.
	maxFields = 1 << 20
)

// The client's packets that ch-go has no name for.
const (
	clientKeepAlive    proto.ClientCode = 6
	clientScalar       proto.ClientCode = 7
	clientIgnoredParts proto.ClientCode = 8
)

// readHello reads a client's first packet. The revision in the result is the one to use.
func readHello(w *wire) (h proto.ClientHello, err error) {
	if code := w.number(); code != uint64(proto.ClientCodeHello) {
		return h, w.fail(exception(proto.ErrUnexpectedPacketFromClient, "Unexpected packet %d from client (expected Hello)", code))
	}
	w.allow(maxHello)
	h.Name, h.Major, h.Minor = w.text(), int(w.number()), int(w.number())
	h.ProtocolVersion = int(min(w.number(), newestRevision))
	h.Database, h.User, h.Password = w.text(), cmp.Or(w.text(), auth.DefaultUser), w.text()
	switch {
	case w.err != nil:
	case h.ProtocolVersion < oldestRevision:
		w.err = exception(proto.ErrSupportIsDisabled, "The client speaks revision %d of the native protocol, and the proxy needs %d or later", h.ProtocolVersion, oldestRevision)
	case h.User[0] == ' ':
		// Such a name stands for another way to log in.
		w.err = ingest.Unauthenticated.Errorf("Authentication failed: the proxy takes a user and a password, not an SSH key, a JWT or a cluster's secret")
	}
	return h, w.err
}

// setting is a setting or a parameter as it is sent.
type setting struct {
	name  string
	flags uint64
	value string
}

const (
	// A server ignores a setting that it does not know, unless it has this flag.
	flagImportant = 1
	// With this flag the value is written with its type, or in quotes.
	flagCustom = 2
)

func readSettings(w *wire, revision int) (list []setting) {
	for name := w.text(); name != ""; name = w.text() {
		if !proto.FeatureSettingsSerializedAsStrings.In(revision) {
			// Each has a binary form of its own, so the packet cannot even be skipped.
			_ = w.fail(exception(proto.ErrSupportIsDisabled, "A client older than ClickHouse 20.1 cannot send settings such as %.80q through the proxy: use SET", name))
		}
		list = append(list, setting{name, w.number(), w.text()})
	}
	return list
}

func putSettings(b *proto.Buffer, list []setting) {
	for _, s := range list {
		b.PutString(s.name)
		b.PutUVarInt(s.flags)
		b.PutString(s.value)
	}
	b.PutString("")
}

// queryStart is a Query packet up to its text. The parameters come after that.
type queryStart struct {
	// opening is the packet as it came, up to the settings.
	opening    bytes.Buffer
	id         string
	settings   []setting
	stage      uint64
	compressed bool
	textSize   uint64
}

func (q *queryStart) read(w *wire, revision int) error {
	w.allow(maxFields)
	w.startCopy(&q.opening)
	w.number()
	q.id = w.text()
	skipClientInfo(w, revision)
	_ = w.endCopy() // a buffer takes all
	q.settings = readSettings(w, revision)
	if proto.FeatureInterServerSecret.In(revision) {
		w.skipTexts(1)
	}
	q.stage, q.compressed, q.textSize = w.number(), w.number() != 0, w.number()
	return w.err
}

func (q *queryStart) put(b *proto.Buffer, revision int) {
	b.PutRaw(q.opening.Bytes())
	putSettings(b, q.settings)
	if proto.FeatureInterServerSecret.In(revision) {
		b.PutString("")
	}
	b.PutUVarInt(q.stage)
	b.PutBool(q.compressed)
	b.PutUVarInt(q.textSize)
}

// given counts a field that only some revisions have.
func given(field proto.Feature, revision int) int {
	if field.In(revision) {
		return 1
	}
	return 0
}

// skipClientInfo passes what a query says about its origin. A server that passes a query on gives
// that of its own client, which may have come by HTTP.
func skipClientInfo(w *wire, revision int) {
	const byTCP, byHTTP = 1, 2
	if kind := w.byte(); kind == 0 {
		return
	}
	w.skipTexts(3) // the first user, query id and address
	w.skip(8 * given(proto.FeatureQueryStartTime, revision))
	origin := w.byte()
	switch origin {
	case byTCP:
		w.skipTexts(3)   // the system's user, the host and the client's name
		w.skipNumbers(3) // its version
	case byHTTP:
		w.skip(1) // the method, and then the user agent
		w.skipTexts(1 + given(proto.FeatureXForwardedForInClientInfo, revision) + given(proto.FeatureRefererInClientInfo, revision))
	}
	w.skipTexts(1) // the quota key
	w.skipNumbers(given(proto.FeatureDistributedDepth, revision))
	if origin == byTCP {
		w.number() // the rest of the version
	}
	if proto.FeatureOpenTelemetry.In(revision) && w.byte() != 0 {
		w.skip(16 + 8) // the trace and the span, and then their state and flags
		w.skipTexts(1)
		w.skip(1)
	}
	w.skipNumbers(3 * given(proto.FeatureParallelReplicas, revision))
}

// readTableNames reads a TablesStatusRequest, by which a server asks how far tables lag.
func readTableNames(w *wire) (names [][2]string) {
	w.allow(maxHello)
	w.number()
	for n := w.number(); n > 0 && w.err == nil; n-- {
		names = append(names, [2]string{w.text(), w.text()})
	}
	return names
}
