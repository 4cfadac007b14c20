package answers

import "regexp"

var (
	// A quote inside a name or a comment must not be taken for the start of a string.
	quoted = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` + "`(?:[^`\\\\]|\\\\.)*`" + `|(?:--|#|//)[^\n]*|/\*.*?\*/`)
	engine = regexp.MustCompile(`(?i)\bengine\b[\s=]*(\w*)`)
	// Other engines take passwords as arguments.
	plainEngine = regexp.MustCompile(`(?i)^(?:\w*MergeTree|Atomic|Replicated|Distributed|Null|Memory|\w*Log)$`)
	// So do dictionaries, table functions, disks and ciphers.
	suspect = regexp.MustCompile(`(?i)\b(?:dictionary|(?:from|join|as)\s+\w+\s*\(|disk\s*\()|(?:en|de)crypt\w*\s*\(|(?:passw|secret)\w*[\s=]*'`)
	// These could hide a quote from the first pattern.
	rareQuote = regexp.MustCompile(`\$\w*\$|[‘“]`)
)

// MayHoldSecret reports whether a CREATE statement is of a kind that can spell out a password,
// and so must not go into a Key. It errs towards yes.
func MayHoldSecret(create []byte) bool {
	if rareQuote.Match(create) {
		return true
	}
	create = quoted.ReplaceAllLiteral(create, []byte("''"))
	for _, match := range engine.FindAllSubmatch(create, -1) {
		if !plainEngine.Match(match[1]) {
			return true
		}
	}
	return suspect.Match(create)
}

var (
	secretName = regexp.MustCompile(`(?i)passw|secret|token|credential|api_?key|access_key|_url$|_uri$`)
	smallValue = regexp.MustCompile(`^[01]?$`)
)

// IsSecretName reports whether the value of a setting or parameter must never be written to disk.
func IsSecretName(name string) bool { return secretName.MatchString(name) }

// IsSecretSetting is IsSecretName, but lets a switch and an empty value pass.
func IsSecretSetting(name, value string) bool {
	return IsSecretName(name) && !smallValue.MatchString(value)
}
