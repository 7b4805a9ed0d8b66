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

func TestASlowPipeIsNeverLeftOut(t *testing.T) {
	for pause, want := range map[time.Duration]string{time.Minute: "So\n\nlate", 2 * pipeLimit: ""} {
		synctest.Test(t, func(t *testing.T) {
			read, write := io.Pipe()
			go func() {
				time.Sleep(pause)
				_, _ = io.WriteString(write, "late")
				_ = write.Close()
			}()
			var notices strings.Builder
			a := askerOf(t, read, &notices, "--prompt", "So")
			if err := a.readPiped(t.Context()); (err != nil) != (want == "") || err == nil && a.prompt != want || !strings.Contains(notices.String(), "Waiting for the end") {
				t.Errorf("after %v: got %q, %v, and the notice %q", pause, a.prompt, err, notices.String())
			}
			time.Sleep(pause)
		})
	}
}
