package custody

import (
	"bytes"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func wrap(line string, width int, between string) string {
	var parts []string
	for ; len(line) > width; line = line[width:] {
		parts = append(parts, line[:width])
	}
	return strings.Join(append(parts, line), between)
}

func sampleLine(t testing.TB) (*Ticket, string) {
	ticket := newWorld(t).ticket(Invite{Role: Holder, Stage: 1, Operator: "zoë <z&z>"})
	ticket.Addrs = []string{"/ip4/192.0.2.7/tcp/4001"}
	line, err := ticket.Line()
	must(t, err)
	return ticket, line
}

func TestAnInviteSurvivesBeingPasted(t *testing.T) {
	ticket, line := sampleLine(t)
	if !regexp.MustCompile(`^gimbal1-[a-z2-7]{1,800}$`).MatchString(line) {
		t.Errorf("the line is long (%d), or has what a chat or a shell may take for its own", len(line))
	}
	for name, pasted := range map[string]string{
		"as printed":         line + "\n",
		"wrapped":            wrap(line, 72, "\n"),
		"wrapped anywhere":   wrap(line, 3, "\r\n  "),
		"in a quoted mail":   "> " + wrap(line, 70, "\r\n> "),
		"continued in shell": wrap(line, 78, " \\\n"),
		"hyphenated":         wrap(line, 60, "-\n"),
		"invisible breaks":   "\ufeff" + wrap(line, 40, "\u200b\u00ad\u00a0"),
		"quoted":             `"` + line + `"`,
		"in a word program":  "“G" + strings.Replace(line[1:], "-", "–", 1) + "”.",
		"in markdown":        "(**`" + line + "`**),",
		"in capitals":        strings.ToUpper(line),
		"after the command":  "$ peernode serve --dir gimbal1-data --join '" + line + "'",
	} {
		if got, err := ParseTicket(pasted); err != nil || !reflect.DeepEqual(got, ticket) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatIsNoInviteIsExplained(t *testing.T) {
	ticket, line := sampleLine(t)
	repacked := func(change func(*lineJSON)) string {
		content := lineJSON{ticket.signed.Signer, string(ticket.signed.Payload), ticket.signed.Signature, ticket.seed, nil}
		change(&content)
		line, err := packLine(content)
		must(t, err)
		return line
	}
	for pasted, want := range map[string]string{
		"":                         "not an invite",
		"/ip4/192.0.2.7/tcp/4001":  "not an invite",
		"gimbal2-" + line[8:]:      "upgrade peernode",
		line + " --dir data":       "other words follow",
		line + "a":                 "cut short or altered",
		strings.Repeat(line, 1000): "too long",
		repacked(func(c *lineJSON) { c.Invite = strings.Replace(c.Invite, `"stage":1`, `"stage":2`, 1) }): "signature",
		repacked(func(c *lineJSON) { c.Seed = bytes.Repeat([]byte{1}, 32) }):                              "secret does not match",
		repacked(func(c *lineJSON) { c.Seed = nil }):                                                      "secret does not match",
		repacked(func(c *lineJSON) { c.Addrs = make([]string, 100_000) }):                                 "malformed",
	} {
		if _, err := ParseTicket(pasted); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), line[10:30]) {
			t.Errorf("%.30q: got %v, want %q without the secret", pasted, err, want)
		}
	}
}

func TestEverySlipOfOneCharacterIsCaught(t *testing.T) {
	_, line := sampleLine(t)
	for at := len("gimbal1-"); at < len(line); at++ {
		slips := []string{line[:at], line[:at] + line[at+1:]}
		for _, other := range "abcz70é" {
			slips = append(slips, line[:at]+string(other)+line[at+1:])
		}
		for _, slip := range slips {
			if _, err := ParseTicket(slip); slip != line && (err == nil || !strings.Contains(err.Error(), "cut short or altered")) {
				t.Fatalf("a slip at %d gave %v", at, err)
			}
		}
	}
}

func FuzzParseTicket(f *testing.F) {
	ticket, line := sampleLine(f)
	packed, _ := unpack(line[len("gimbal1-"):])
	f.Add(wrap(line, 70, "\r\n"), packed)
	f.Fuzz(func(t *testing.T, line string, packed []byte) {
		parsed, _ := ParseTicket(line)
		decoded, _ := decodeTicket(packed) // The checksum would keep the fuzzer from this far.
		for _, got := range []*Ticket{parsed, decoded} {
			if got != nil && got.Invite != ticket.Invite {
				t.Fatalf("%+v was never signed", got.Invite)
			}
		}
	})
}
