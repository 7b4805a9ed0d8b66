package llamacpp

import (
	"bufio"
	"encoding/gob"
	"io"
	"unsafe"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/gguf"
)

// workerVariable, set in the environment, turns this program into a worker before main begins.
const workerVariable = "GIMBAL_LLAMACPP_WORKER"

const (
	// The most tokens that go through the layers, or the head, together. They bound the device's buffers.
	passRows = 256
	headRows = 32
	// Attention covers a multiple of this many cells. GPU kernels want that, and it lets one graph serve many tokens.
	windowStep = 256
	// passAdapters is the most adapters in a pass. Each one's thin products cover all its rows.
	passAdapters = 4
	// passCounts is the most lengths that the spans of a pass have, if it has recurrent layers.
	passCounts = 4
)

// A request asks the worker for one thing, and is followed by so many Values.
type request struct {
	Values int
	// Drop lists stores to free first.
	Drop []storeID

	Load     *load
	Spans    []span
	HeadRows int
	Create   *creation
	// Put fills tensors. Take returns their values, and leaves zeros.
	Put, Take *transfer
	Learn     *lesson
	Loss      *headLoss
}

// A storeID names a set of tensors on the device. The zero one is the stage's weights.
type storeID int

// A creation makes a store of zeros.
type creation struct {
	Store   storeID
	Tensors []gguf.Info
	// Learns says that backward passes find the tensors' gradients.
	Learns bool
}

type transfer struct {
	Store storeID
	Names []string
}

// A lesson takes sequences through one layer. If it goes Back, their states are followed by the gradient of the layer's output.
type lesson struct {
	Layer   int // in the shard
	Lengths []int
	Back    bool
	// Either may be zero, for none. The gradient of each tensor that Sums names is added to it.
	Adapter, Sums storeID
}

// A headLoss returns each target's probability and, if it goes Back, then the gradient of the states.
type headLoss struct {
	Targets []int32
	Back    bool
	Sums    storeID
}

// A reply answers a request, and is followed by the results. The worker's first one is unasked, and has Library.
type reply struct {
	Library     *Library
	Err         string
	OutOfMemory bool
	// Refused says that the error did no harm, so that the worker can go on.
	Refused bool
	// CannotLearn answers a load with why the device cannot take the stage backwards.
	CannotLearn string
}

// A load gives the worker its part of a shard. Without a path, the weights are zeros that learn, and nothing is served.
type load struct {
	Shard   Shard
	Device  string
	Threads int
	Placed  placement
}

// A Shard is a file, and what it must hold.
type Shard struct {
	Path   string
	Config model.Config
	Layers model.Range
	Quant  model.Quant
}

func (s Shard) file() engine.Shard {
	return engine.Shard{Path: s.Path, ShardSpec: model.ShardSpec{Config: s.Config, Layers: s.Layers, Quant: s.Quant}}
}

// A span is a run of one session's tokens. Its cache is these pages of attention's pools, and its recurrent layers go From one snapshot To another.
type span struct {
	Position, Count int
	Pages           [statePool][]int
	From, To        int
	Long            bool    // for RoPE
	Adapter         storeID // or zero
}

// A pipe carries messages, with bare numbers after them. Both ends are the same program on the same machine.
type pipe struct {
	in      *bufio.Reader // gob reads no further than its message from one of these
	out     *bufio.Writer
	decoder *gob.Decoder
	encoder *gob.Encoder
}

func newPipe(in io.Reader, out io.Writer) *pipe {
	const size = 64 << 10
	p := &pipe{in: bufio.NewReaderSize(in, size), out: bufio.NewWriterSize(out, size)}
	p.decoder, p.encoder = gob.NewDecoder(p.in), gob.NewEncoder(p.out)
	return p
}

func (p *pipe) send(message any, values []float32) error {
	if err := p.encoder.Encode(message); err != nil {
		return err
	}
	if _, err := p.out.Write(bytesOf(values)); err != nil {
		return err
	}
	return p.out.Flush()
}

func (p *pipe) readValues(values []float32) error {
	_, err := io.ReadFull(p.in, bytesOf(values))
	return err
}

func bytesOf[T float32 | uint16 | int32 | int64](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(T(0))))
}

func wholeWindows(cells int) int { return (cells + windowStep - 1) / windowStep * windowStep }
