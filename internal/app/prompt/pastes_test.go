package prompt

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
)

func filter(t *testing.T, typed string) (keys string, p *pastes) {
	p = &pastes{in: bufio.NewReader(iotest.OneByteReader(strings.NewReader(typed)))}
	read, err := io.ReadAll(p)
	if err != nil {
		t.Fatal(err)
	}
	return string(read), p
}

func TestKeysPassAndPastesAreLabelled(t *testing.T) {
	keys, p := filter(t, "\x1b[A\x1b[2~a "+pasteStart+"short"+pasteEnd+" "+pasteStart+"one\r\n\ttwo\r"+pasteEnd)
	if keys != "\x1b[A\x1b[2~a short [paste 1: 2 lines]" {
		t.Errorf("the editor got %q", keys)
	}
	if got := p.expand("So: [paste 1: 2 lines]"); got != "So: one\r\n\ttwo\r" {
		t.Errorf("the message is %q", got)
	}
}

func FuzzPaste(f *testing.F) {
	for _, seed := range []string{"a\nb", "\x1b[A\x03", pasteStart, "[paste 1: 1 line]\t", strings.Repeat("long ", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pasted string) {
		if strings.Contains(pasted, pasteEnd) {
			t.Skip()
		}
		keys, p := filter(t, pasteStart+pasted+pasteEnd)
		if got := p.expand(keys); got != pasted || strings.ContainsFunc(keys, unicode.IsControl) {
			t.Errorf("the editor got %q, which gives %q", keys, got)
		}
	})
}
