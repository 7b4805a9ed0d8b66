package console

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// A Meter shows how far a step has come: on one line of a terminal, or a line every few seconds elsewhere.
type Meter struct {
	w        io.Writer
	terminal bool

	mu       sync.Mutex
	step     string
	shown    time.Time
	finished bool
}

// NewMeter returns a meter that is safe for concurrent use.
func NewMeter(w io.Writer) *Meter { return &Meter{w: w, terminal: IsTerminal(w)} }

// Bytes reports on a step that is measured in bytes. The total is 0 if it is unknown.
func (m *Meter) Bytes(step string, done, total int64) {
	size := printable.Size(done)
	if total > 0 {
		size = "of " + printable.Size(total)
	}
	m.show(step, done, total, " "+size)
}

// Count reports on a step that is measured in anything else.
func (m *Meter) Count(step string, done, total int64) { m.show(step, done, total, "") }

// Step reports on a step of publishing or the like: in bytes if it is a download, and otherwise as a count.
func (m *Meter) Step(step string, done, total int64) {
	if strings.Contains(step, "downloading") {
		m.Bytes(step, done, total)
	} else {
		m.Count(step, done, total)
	}
}

func (m *Meter) show(step string, done, total int64, suffix string) {
	period := 5 * time.Second
	if m.terminal {
		period = 100 * time.Millisecond
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	finished := total > 0 && done >= total
	if step == m.step && (m.finished && finished || !finished && time.Since(m.shown) < period) {
		return
	}
	m.step, m.shown, m.finished = step, time.Now(), finished
	line := printable.Line(step) + ":"
	if total > 0 {
		line += " " + strconv.FormatInt(min(100*done/total, 100), 10) + "%" // A last step may overshoot.
	}
	switch {
	case !m.terminal:
		Printf(m.w, "%s%s\n", line, suffix)
	case finished:
		Printf(m.w, "\r%s%s\x1b[K\n", line, suffix)
	default: // The cursor goes back, so that whatever is printed next replaces the line.
		Printf(m.w, "\r%s%s\x1b[K\r", line, suffix)
	}
}
