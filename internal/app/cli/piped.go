package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model/text"
)

const (
	maxMessageBytes = 8 << 20
	// pipeWait is how long --prompt waits for a pipe's first byte. A script may have left one open that nothing writes to.
	pipeWait = 5 * time.Second

	waitRemedy = "save it to a file first, or pipe in the whole message with no --prompt, which waits for it"
)

// A pipe is a standard input that nobody types at. It is read in the background, since an interrupt cannot end a read.
type pipe struct {
	started, ended chan struct{} // by the first byte, and by the last
	data           []byte
	err            error
	mayBeIdle      bool // It is not a file.
	gaveUp         bool
}

func openPipe(in io.Reader) *pipe {
	p := &pipe{started: make(chan struct{}), ended: make(chan struct{}), mayBeIdle: true}
	if file, ok := in.(*os.File); ok {
		info, err := file.Stat()
		if err != nil || info.Mode()&os.ModeCharDevice != 0 { // nohup leaves a /dev/null that cannot be read.
			in = strings.NewReader("")
		} else {
			p.mayBeIdle = !info.Mode().IsRegular()
		}
	}
	go func() {
		defer close(p.ended)
		buffered := bufio.NewReader(io.LimitReader(in, maxMessageBytes+1))
		if _, err := buffered.Peek(1); err == nil {
			close(p.started)
			p.data, p.err = io.ReadAll(buffered)
		} else if err != io.EOF {
			p.err = err
		}
	}()
	return p
}

func (p *pipe) hasStarted() bool {
	select {
	case <-p.started:
		return true
	default:
		return false
	}
}

// read returns all the text, without the line ends at its end. If it is optional and none comes in time, it returns none.
func (p *pipe) read(ctx context.Context, optional bool, notices io.Writer) (string, error) {
	for slow := time.After(pipeWait); ; {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-p.ended:
			return p.text()
		case <-slow:
		}
		if optional && p.mayBeIdle && !p.hasStarted() {
			console.Printf(notices, "Standard input gave nothing in %v, so --prompt goes alone. To skip this wait, add < %s. For slow input, %s.\n", pipeWait, os.DevNull, waitRemedy)
			p.gaveUp = true
			return "", nil
		}
		console.Printf(notices, "Waiting for the end of standard input, which is all one message.\n")
	}
}

func (p *pipe) text() (string, error) {
	switch {
	case p.err != nil:
		return "", fmt.Errorf("reading standard input: %w", p.err)
	case len(p.data) > maxMessageBytes:
		return "", fmt.Errorf("standard input is over the limit of %d MiB; send a part of it", maxMessageBytes>>20)
	}
	plain, err := text.Plain("standard input", p.data)
	if strings.TrimSpace(plain) == "" {
		return "", err
	}
	return strings.TrimRight(plain, "\n"), nil
}

// missed fails if text began after read had given up on it.
func (p *pipe) missed() error {
	if !p.gaveUp || !p.hasStarted() {
		return nil
	}
	return fmt.Errorf("standard input began after more than %v, so the answer was made without it; %s", pipeWait, waitRemedy)
}
