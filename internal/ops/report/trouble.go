package report

import (
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// Trouble is one thing that keeps rows from being accepted or delivered.
type Trouble struct {
	// Verdict is Healthy for one that does no harm yet.
	Verdict string `json:"verdict"`
	// Tables is empty if it is about the whole proxy.
	Tables  []string `json:"tables"`
	Problem string   `json:"problem"`
	Steps   []Step   `json:"steps"`
}

// Step is something that an operator can do about a trouble.
type Step struct {
	// Text leads up to the command.
	Text string `json:"text"`
	// Command runs as it is on the proxy's host.
	Command string `json:"command"`
	// Args are those of a command that calls the proxy, without the flags that find it. A reader who
	// is elsewhere adds its own flags, or offers a button.
	Args []string `json:"args,omitempty"`
}

// Command returns a line for a shell. The last of args may be a table's name.
func Command(args []string, flags ...string) string {
	words, last := slices.Concat([]string{"chproxy-wal"}, args, flags), len(args)-1
	if last > 0 && strings.HasPrefix(args[last], "-") && !strings.HasPrefix(args[last], "--") {
		words = slices.Concat(words[:last+1], flags, []string{"--", args[last]})
	}
	return shellescape.QuoteCommand(words)
}

// Text words the problem and the steps as sentences.
func (t Trouble) Text() string {
	text := t.Problem
	for _, step := range t.Steps {
		text += " " + step.Text + ": `" + step.Command + "`."
	}
	return text
}

// Severity orders verdicts: the worse, the higher.
func Severity(verdict string) int {
	return slices.Index([]string{Healthy, Waiting, Attention}, verdict)
}
