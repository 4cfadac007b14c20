package answers

import "regexp"

var (
	engine = regexp.MustCompile(`(?i)\bengine\b[\s=]*(\w*)`)
	// Other engines take passwords as arguments.
	plainEngine = regexp.MustCompile(`(?i)^(?:\w*MergeTree|Atomic|Replicated|Distributed|Null|Memory|\w*Log)$`)
	// So do dictionaries, table functions, disks and ciphers.
	suspect = regexp.MustCompile(`(?i)\b(?:dictionary|(?:from|join|as)\s+\w+\s*\(|disk\s*\()|crypt|passw|secret`)
)

// MayHoldSecret reports whether a CREATE statement is of a kind that can spell out a password,
// and so must not go into a Key. It errs towards yes.
func MayHoldSecret(create []byte) bool {
	for _, match := range engine.FindAllSubmatch(create, -1) {
		if !plainEngine.Match(match[1]) {
			return true
		}
	}
	return suspect.Match(create)
}
