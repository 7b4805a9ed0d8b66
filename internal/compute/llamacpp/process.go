package llamacpp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// A worker that takes longer than this is taken for a driver that hangs.
const (
	startTimeout = 2 * time.Minute
	loadTimeout  = 30 * time.Minute
	passTimeout  = 5 * time.Minute
)

const driverAdvice = "update the GPU's driver, or pass --device cpu"

var (
	errOutOfMemory = errors.New("the device is out of memory")
	errNoRoom      = errors.New("the GPU has too little memory left for adapters and training; lower its holder's --gpu-layers or --memory")
)

// A process is a worker: this program again, with the libraries loaded. They abort, throw and print as they please,
// and none of that may reach the peer.
type process struct {
	pipe *pipe
	kill context.CancelCauseFunc
	// ended is closed when the worker has gone, and err then says why.
	ended chan struct{}
	err   error

	callMu sync.Mutex

	storesMu sync.Mutex
	stores   storeID   // the latest
	dropped  []storeID // which the worker has yet to hear of
}

// startProcess returns a worker that has found its libraries. ctx bounds only the start.
func startProcess(ctx context.Context) (*process, Library, error) {
	if !Built {
		return nil, Library{}, ErrNotBuilt
	}
	program, err := os.Executable()
	if err != nil {
		return nil, Library{}, err
	}
	life, kill := context.WithCancelCause(context.Background())
	cmd, output := exec.CommandContext(life, program), &outputTail{}
	// OpenMP's threads would otherwise spin for 200 ms after each pass, on the cores that the ports need.
	cmd.Env = slices.Concat([]string{"KMP_BLOCKTIME=1"}, os.Environ(), []string{workerVariable + "=1", "GGML_NO_BACKTRACE=1", "GOTRACEBACK=none"})
	cmd.Stderr, cmd.WaitDelay = output, time.Second
	in, inErr := cmd.StdoutPipe()
	out, outErr := cmd.StdinPipe()
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill(nil)
		return nil, Library{}, fmt.Errorf("starting a process for llama.cpp: %w", err)
	}
	p := &process{pipe: newPipe(in, out), kill: kill, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // Any exit is a failure, whatever its status.
		if p.err = context.Cause(life); p.err == nil {
			p.err = fmt.Errorf("llama.cpp stopped with %v%s; %s", cmd.ProcessState, output, driverAdvice)
		}
	}()
	defer context.AfterFunc(ctx, func() { kill(context.Cause(ctx)) })()
	hello, err := p.call(startTimeout, nil, nil, nil)
	if err != nil {
		return nil, Library{}, err
	}
	return p, *hello.Library, nil
}

// call sends a request, unless it is nil, and fills results. After any error but errNoRoom, the worker has ended.
func (p *process) call(timeout time.Duration, r *request, states, results []float32) (answer reply, err error) {
	p.callMu.Lock()
	defer p.callMu.Unlock()
	defer time.AfterFunc(timeout, func() { p.kill(fmt.Errorf("llama.cpp has not answered for %s; %s", timeout, driverAdvice)) }).Stop()
	if r != nil {
		r.Values, r.Drop = len(states), p.takeDropped()
		err = p.pipe.send(r, states)
	}
	if err == nil {
		err = p.pipe.decoder.Decode(&answer)
	}
	switch {
	case err != nil: // The pipe breaks only as the worker ends.
	case answer.Refused:
		return answer, errNoRoom
	case answer.OutOfMemory:
		p.kill(errOutOfMemory)
	case answer.Err != "":
		p.kill(errors.New(answer.Err))
	case p.pipe.readValues(results) == nil:
		return answer, nil
	}
	<-p.ended
	return answer, p.err
}

// failure is nil until the worker has ended.
func (p *process) failure() error {
	select {
	case <-p.ended:
		return p.err
	default:
		return nil
	}
}

func (p *process) end(cause error) {
	p.kill(cause)
	<-p.ended
}

// outputTail keeps the end of what the libraries print, to explain a crash.
type outputTail struct {
	text []byte
	over bool
}

func (w *outputTail) Write(p []byte) (int, error) {
	const keep = 4 << 10
	if !w.over {
		w.text, _, w.over = bytes.Cut(append(w.text, p...), []byte("\nPC=")) // Go's report of a signal goes on with addresses.
		w.text = slices.Delete(w.text, 0, max(len(w.text)-keep, 0))
	}
	return len(p), nil
}

func (w *outputTail) String() string {
	lines := strings.FieldsFunc(string(w.text), func(r rune) bool { return r == '\n' })
	if len(lines) == 0 {
		return ""
	}
	return " (" + printable.Line(strings.Join(lines[max(len(lines)-3, 0):], " / ")) + ")"
}
