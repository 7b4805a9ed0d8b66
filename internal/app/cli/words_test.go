package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/node"
)

var innerWords = regexp.MustCompile(`(?i)\b(fork(s|ed)?|frozen|sides?)\b`)

func TestNoSentenceThatAPeerShowsUsesTheLinksInnerWords(t *testing.T) {
	// These describe a metric's labels, a stored file's key, and a kind of attack.
	allowed := regexp.MustCompile(`by side and state|side must be "in"|side channel`)
	for at, message := range messages(t) {
		if !strings.Contains(at.Filename, "internal/test/") && strings.Contains(message, " ") && innerWords.MatchString(message) && !allowed.MatchString(message) {
			t.Errorf("%s: %q", at, message)
		}
	}
}

func TestTheTableOfLinksUsesPlainWords(t *testing.T) {
	var out strings.Builder
	err := writeStatus(&out, node.Status{Links: []node.LinkStatus{{Side: "in", State: "frozen"}, {Side: "out", State: "live"}}})
	if want := regexp.MustCompile(`(?s)incoming .* offline .*outgoing .* live `); err != nil || innerWords.MatchString(out.String()) || !want.MatchString(out.String()) {
		t.Errorf("got %v and\n%s", err, &out)
	}
}
