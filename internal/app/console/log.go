package console

import (
	"bytes"
	"io"
	"log"
	"log/slog"
	"os"
	"sync"
	"time"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
)

// quietLibraries silences libp2p and its parts, which complain of ordinary things and of whatever a stranger sends.
// Setting their own GOLOG_LOG_LEVEL brings them back.
func quietLibraries() {
	if os.Getenv("GOLOG_LOG_LEVEL") != "" {
		return
	}
	gologshim.SetDefaultHandler(slog.DiscardHandler)
	golog.SetAllLoggers(golog.LevelFatal)
	log.SetOutput(panicsOnly{os.Stderr})
}

// panicsOnly filters the standard logger, which mDNS and QUIC chatter to, but where net/http also reports a handler's panic.
type panicsOnly struct{ io.Writer }

func (w panicsOnly) Write(line []byte) (int, error) {
	if !bytes.Contains(line, []byte("panic")) {
		return len(line), nil
	}
	return w.Writer.Write(line)
}

// AsJSON returns a standard error on which every line is a JSON log record: a logger's, progress, and Main's last error.
func AsJSON(w io.Writer) io.Writer {
	return &jsonLines{w: w, log: slog.New(slog.NewJSONHandler(w, nil))}
}

type jsonLines struct {
	w   io.Writer
	log *slog.Logger

	mu      sync.Mutex
	partial []byte
}

func (j *jsonLines) Write(text []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines := bytes.Split(append(j.partial, text...), []byte("\n"))
	for _, line := range lines[:len(lines)-1] {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			j.log.Info(string(line))
		}
	}
	j.partial = lines[len(lines)-1]
	return len(text), nil
}

// NewLogger writes JSON if w is from AsJSON, and otherwise key=value lines, in which slog quotes whatever could act on a terminal.
func NewLogger(w io.Writer, level slog.Level) *slog.Logger {
	if lines, ok := w.(*jsonLines); ok {
		return slog.New(slog.NewJSONHandler(lines.w, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
			attr.Value = slog.StringValue(attr.Value.Time().Format(time.RFC3339))
		}
		return attr
	}}))
}
