package clickhouse

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

const maxMessage = 4 << 10

// Exception is an error that the server reported.
type Exception struct {
	Code proto.Error
	// Status is the HTTP status, which says little: classify by Code.
	Status int
	// Message is the whole text, "Code: N. DB::Exception: … (NAME)".
	Message string
	// DisplayName names the node that replied, if the reply did.
	DisplayName string
}

const displayNameHeader = "X-ClickHouse-Server-Display-Name"

// NewException words a refusal of ours as the server would.
func NewException(code proto.Error, text string) *Exception {
	return &Exception{Code: code, Status: http.StatusBadRequest, Message: fmt.Sprintf("Code: %d. DB::Exception: %s. (%s)", code, text, code.String())}
}

func (e *Exception) Error() string { return e.Message }

// GatewayError is a reply that is neither a success nor an exception, and so not ClickHouse's own.
type GatewayError struct {
	Status  int
	Message string
}

func (e *GatewayError) Error() string { return e.Message }

var (
	codePattern = regexp.MustCompile(`(?m)^Code: (\d+)\. `)
	namePattern = regexp.MustCompile(`\(([A-Z][A-Z0-9_]+)\)(?: \(version .*)?$`)
)

// Name returns the code's name, if the message gives it.
func (e *Exception) Name() string {
	if match := namePattern.FindStringSubmatch(e.Message); match != nil {
		return match[1]
	}
	return ""
}

var whileParsing = regexp.MustCompile(`\(at row \d+\)|While executing \w+InputFormat`)

// WhileParsing reports whether the message says that the server was reading data.
func (e *Exception) WhileParsing() bool { return whileParsing.MatchString(e.Message) }

// RefusesBody reports whether the server has found fault with the data that it was parsing.
// Formats and expressions have more codes than can be listed, but the message says where they arose.
func (e *Exception) RefusesBody() bool { return e.WhileParsing() && !Has(e.Code, Transient) }

// Code returns the exception code in err, or 0.
func Code(err error) proto.Error {
	if exception, ok := errors.AsType[*Exception](err); ok {
		return exception.Code
	}
	return 0
}

func exceptionOf(response *http.Response, body []byte) *Exception {
	code, _ := strconv.Atoi(response.Header.Get("X-ClickHouse-Exception-Code"))
	// From 23.9 to 25.10 an error in a JSON format comes wrapped, if the profile insists.
	var wrapped struct{ Exception string }
	if response.StatusCode != http.StatusOK && json.Unmarshal(body, &wrapped) == nil && wrapped.Exception != "" {
		body = []byte(wrapped.Exception)
	}
	if match := codePattern.FindSubmatch(body); code == 0 && match != nil {
		code, _ = strconv.Atoi(string(match[1]))
	}
	if code == 0 {
		return nil
	}
	message := excerpt(body, maxMessage)
	if message == "" {
		message = fmt.Sprintf("Code: %d. DB::Exception: the server gave no message.", code)
	}
	return &Exception{Code: proto.Error(code), Status: response.StatusCode, Message: message, DisplayName: response.Header.Get(displayNameHeader)}
}

// excerpt keeps both ends of a long text: an exception says at its end where it arose.
func excerpt(body []byte, limit int) string {
	text := strings.TrimSpace(string(body))
	if len(text) > limit {
		text = text[:limit/2] + " … " + text[len(text)-limit/2:]
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
