package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

func askerOf(t *testing.T, stdin io.Reader, notices io.Writer, flags ...string) *asker {
	cmd := &cobra.Command{}
	a := newAsker(cmd)
	cmd.SetIn(stdin)
	cmd.SetErr(notices)
	if err := cmd.ParseFlags(flags); err != nil {
		t.Fatal(err)
	}
	return a
}

func TestPipedTextIsOneMessageOrTheRestOfThePrompt(t *testing.T) {
	for _, c := range []struct{ flags, stdin, want, refusal string }{
		{stdin: "  one\n\n/quit\ntwo\n", want: "  one\n\n/quit\ntwo"},
		{flags: "--prompt Summarise:", stdin: "\ufeffone\r\ntwo\r\n", want: "Summarise:\n\none\ntwo"},
		{flags: "--prompt Summarise:", stdin: "\xff\xfeo\x00k\x00", want: "Summarise:\n\nok"},
		{flags: "--prompt Summarise:", stdin: " \n", want: "Summarise:"},
		{flags: "--raw --prompt Once", stdin: " upon\n", want: "Once upon"},
		{stdin: "one\nZo\xeb", refusal: "standard input, line 2"},
		{stdin: strings.Repeat("a", maxMessageBytes+1), refusal: "limit of 8 MiB"},
	} {
		a := askerOf(t, strings.NewReader(c.stdin), io.Discard, strings.Fields(c.flags)...)
		if err := a.readPiped(t.Context()); a.prompt != c.want || (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s < %.40q: got %.40q, %v", c.flags, c.stdin, a.prompt, err)
		}
	}
}

func TestASlowPipeIsNeverCutOffInSilence(t *testing.T) {
	for _, c := range []struct {
		flags, want, notice string
		first               time.Duration
		missed              bool
	}{
		{flags: "--prompt So", first: pipeWait / 2, want: "So\n\nab", notice: "Waiting for the end"},
		{first: time.Hour, want: "ab", notice: "Waiting for the end"},
		{flags: "--prompt So", first: time.Hour, want: "So", notice: "--prompt goes alone", missed: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			read, write := io.Pipe()
			go func() {
				for i, pause := range []time.Duration{c.first, time.Hour} {
					time.Sleep(pause)
					_, _ = io.WriteString(write, "ab"[i:i+1])
				}
				_ = write.Close()
			}()
			var notices strings.Builder
			a := askerOf(t, read, &notices, strings.Fields(c.flags)...)
			if err := a.readPiped(t.Context()); err != nil || a.prompt != c.want || !strings.Contains(notices.String(), c.notice) || a.piped.missed() != nil {
				t.Errorf("%+v: got %q, %v, and the notice %q", c, a.prompt, err, notices.String())
			}
			if <-a.piped.ended; (a.piped.missed() != nil) != c.missed {
				t.Errorf("%+v: in the end, %v", c, a.piped.missed())
			}
		})
	}
}
