//go:build llamacpp

package llamacpp

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gimbal/gimbal/internal/base/xslices"
)

// Built says whether this program has the engine.
const Built = true

// Taking over here lets any program that embeds a node be its own worker. It also keeps the libraries on the main thread.
func init() {
	if os.Getenv(workerVariable) == "" {
		return
	}
	// Ctrl-C reaches the worker too, while the peer still has sessions to finish. The worker ends when its pipe does.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM)
	fmt.Fprintln(os.Stderr, work())
	os.Exit(1)
}

func work() error {
	out, err := takeStdout()
	if err != nil {
		return err
	}
	w := worker{pipe: newPipe(os.Stdin, out)}
	var answer reply
	answer.Library, err = loadLibrary()
	for {
		if err != nil {
			answer.Err, answer.OutOfMemory, w.results = err.Error(), errors.Is(err, errOutOfMemory), nil
		}
		if err := w.pipe.send(answer, w.results); err != nil {
			return err
		}
		var r request
		if err := w.pipe.decoder.Decode(&r); err != nil {
			return err
		}
		answer, err = reply{}, w.do(r)
	}
}

// A worker trusts its requests, and frees nothing: the peer ends it after any error.
type worker struct {
	pipe            *pipe
	part            *part
	states, results []float32
}

func (w *worker) do(r request) (err error) {
	if r.Load != nil {
		w.part, err = loadPart(*r.Load)
		return err
	}
	c := w.part.config
	if r.HeadRows > 0 {
		if err := w.receive(r.HeadRows*c.Width, r.HeadRows*c.Vocab); err != nil {
			return err
		}
		return w.part.logits(w.states, w.results)
	}
	values := rowsOf(r.Spans) * c.Width
	if err := w.receive(values, values); err != nil {
		return err
	}
	return w.part.forward(r.Spans, w.states, w.results)
}

func (w *worker) receive(states, results int) error {
	w.states, w.results = xslices.Resize(w.states, states), xslices.Resize(w.results, results)
	return w.pipe.readValues(w.states)
}
