package prompt

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"
	"sync"
	"unicode"

	"github.com/dustin/go-humanize/english"
)

const (
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	// A longer paste is shown as a label, since the editor draws the whole line again for each character.
	maxShownBytes = 500
	// So much of a paste is kept. That is more than any message may be, so one that is cut is refused.
	maxPasteBytes = 16 << 20
)

// pastes passes keys on to the editor. It replaces a paste that the editor would take for keys, such as Enter, by a label.
type pastes struct {
	in    *bufio.Reader
	ready []byte

	mu sync.Mutex
	// labelled has each label and then its text.
	labelled []string
}

func (p *pastes) Read(keys []byte) (int, error) {
	for len(p.ready) == 0 {
		if err := p.next(); err != nil {
			return 0, err
		}
	}
	n := copy(keys, p.ready)
	p.ready = p.ready[n:]
	return n, nil
}

// next reads a key's bytes as far as they could start a paste, or a whole paste.
func (p *pastes) next() error {
	var read []byte
	for len(read) < len(pasteStart) {
		b, err := p.in.ReadByte()
		if err != nil {
			return err
		}
		if b == pasteStart[0] { // The Esc key alone must not hide the start of a paste.
			read = nil
		}
		if read = append(read, b); !strings.HasPrefix(pasteStart, string(read)) {
			p.ready = read
			return nil
		}
	}
	for read = nil; !bytes.HasSuffix(read, []byte(pasteEnd)); {
		b, err := p.in.ReadByte()
		if err != nil {
			return err
		}
		if read = append(read, b); len(read) > maxPasteBytes {
			read = append(read[:len(read)-len(pasteEnd)-1], read[len(read)-len(pasteEnd):]...)
		}
	}
	p.ready = []byte(p.show(string(read[:len(read)-len(pasteEnd)])))
	return nil
}

func (p *pastes) show(pasted string) string {
	if len(pasted) <= maxShownBytes && !strings.ContainsFunc(pasted, unicode.IsControl) {
		return pasted
	}
	inner := strings.TrimRight(pasted, "\r\n")
	lines := 1 + max(strings.Count(inner, "\r"), strings.Count(inner, "\n")) // A terminal may end them with either, or both.
	p.mu.Lock()
	defer p.mu.Unlock()
	label := fmt.Sprintf("[paste %d: %s]", len(p.labelled)/2+1, english.Plural(lines, "line", ""))
	p.labelled = append(p.labelled, label, pasted)
	return label
}

// expand puts the pastes back in a line.
func (p *pastes) expand(line string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.NewReplacer(p.labelled...).Replace(line)
}
