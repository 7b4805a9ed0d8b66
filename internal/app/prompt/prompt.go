// Package prompt reads messages at a terminal, with line editing and a history that is kept only in memory.
package prompt

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"github.com/chzyer/readline"
	"golang.org/x/term"

	"github.com/gimbal/gimbal/internal/app/console"
)

// These have a terminal mark the start and end of each paste, and stop.
const markPastes, unmarkPastes = "\x1b[?2004h", "\x1b[?2004l"

// A Prompt is for one goroutine.
type Prompt struct {
	editor *readline.Instance
	keys   io.Closer
	pastes *pastes
	// screen is nil if the prompt is not shown at a terminal.
	screen io.Writer
}

// Open reads from a terminal, and shows the prompt on out. Tab completes the commands.
func Open(in *os.File, out io.Writer, commands []string) (_ *Prompt, err error) {
	p := &Prompt{pastes: &pastes{in: bufio.NewReader(in)}}
	keys, fd := readline.NewCancelableStdin(p.pastes), int(in.Fd())
	cooked, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	completer := readline.NewPrefixCompleter()
	for _, command := range commands {
		completer.Children = append(completer.Children, readline.PcItem(command))
	}
	config := &readline.Config{
		Prompt: "> ", Stdin: keys, Stdout: rawLines{out}, Stderr: rawLines{out}, AutoComplete: completer, EOFPrompt: "\n",
		FuncIsTerminal: func() bool { return p.screen != nil },
		FuncGetWidth: func() int {
			width, _, _ := term.GetSize(fd)
			return cmp.Or(max(width, 0), max(readline.GetScreenWidth(), 0), 80)
		},
		FuncMakeRaw: func() (err error) {
			if p.screen != nil { // Otherwise the terminal's own echo is all that shows what is typed.
				_, err = term.MakeRaw(fd)
				console.Printf(out, markPastes) // A shell turns this off while the chat is suspended.
			}
			return err
		},
		FuncExitRaw: func() error { return term.Restore(fd, cooked) },
	}
	if p.keys = keys; console.IsTerminal(out) {
		p.screen = out
	}
	p.editor, err = readline.NewEx(config)
	return p, err
}

// rawLines is for a terminal in raw mode, where a line feed does not go back to the margin.
type rawLines struct{ io.Writer }

func (w rawLines) Write(p []byte) (int, error) {
	_, err := w.Writer.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}

// Read returns the next message, unless the input has ended. Ctrl-C drops what has been typed, or on an empty line ends it.
func (p *Prompt) Read(ctx context.Context) (message string, ok bool) {
	defer context.AfterFunc(ctx, func() { _ = p.keys.Close() })()
	for {
		line, err := p.editor.Readline()
		interrupted := errors.Is(err, readline.ErrInterrupt)
		if ctx.Err() != nil || interrupted && line == "" {
			return "", false
		}
		if !interrupted {
			return p.pastes.expand(line), err == nil
		}
	}
}

// Close leaves the terminal as it was.
func (p *Prompt) Close() error {
	if p.screen != nil {
		console.Printf(p.screen, unmarkPastes)
	}
	return errors.Join(p.keys.Close(), p.editor.Close())
}
