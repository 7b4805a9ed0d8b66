package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"math"
)

// File is a parsed file.
type File struct {
	Metadata Metadata
	Tensors  map[string]Tensor
}

// Tensor is a tensor and its bytes.
type Tensor struct {
	Info
	Data []byte // a part of the slice given to Parse, starting at a multiple of 32 bytes
}

// Parse checks a whole file and indexes it without copying the tensors. As in llama.cpp,
// they must follow each other in the header's order, so none can overlap.
func Parse(data []byte) (*File, error) {
	if !bytes.HasPrefix(data, []byte(magic)) {
		return nil, errors.New("not a GGUF file")
	}
	r := &reader{rest: data[len(magic):]}
	if v := r.uint32(); v != version {
		r.fail(fmt.Errorf("GGUF version %d is not supported, only %d", v, version))
	}
	tensorCount := r.bounded("number of tensors", maxTensors)
	metadata := r.metadata(r.bounded("number of metadata keys", maxMetadata))
	infos := r.infos(tensorCount)
	r.take(padding(int64(len(data) - len(r.rest))))

	file := &File{Metadata: metadata, Tensors: make(map[string]Tensor, len(infos))}
	for _, info := range infos {
		if _, seen := file.Tensors[info.Name]; seen {
			r.fail(fmt.Errorf("tensor %q appears twice", info.Name))
		}
		file.Tensors[info.Name] = Tensor{info, r.take(info.Size())}
		r.take(padding(info.Size()))
	}
	if len(r.rest) > 0 {
		r.fail(fmt.Errorf("%d stray bytes follow the last tensor", len(r.rest)))
	}
	if r.err != nil {
		return nil, r.err
	}
	return file, nil
}

func (r *reader) metadata(count int) Metadata {
	metadata := Metadata{}
	for i := 0; i < count && r.err == nil; i++ {
		key := r.newKey(metadata)
		switch code := r.uint32(); code {
		case valueUint32:
			metadata[key] = r.uint32()
		case valueFloat32:
			metadata[key] = math.Float32frombits(r.uint32())
		case valueString:
			metadata[key] = r.string()
		default:
			r.fail(fmt.Errorf("metadata %.80q has type %d, which shards do not use", key, code))
		}
	}
	if alignment, set := metadata[alignmentKey]; set && alignment != uint32(usualAlignment) {
		r.fail(fmt.Errorf("%s must be %d", alignmentKey, usualAlignment))
	}
	return metadata
}

func (r *reader) infos(count int) []Info {
	var infos []Info
	var offset uint64
	for range count {
		info := r.info(3)
		if err := info.validate(); err != nil {
			r.fail(err)
		}
		if r.uint64() != offset {
			r.fail(fmt.Errorf("tensor %q does not start where the one before it ends", info.Name))
		}
		if r.err != nil {
			return nil
		}
		infos = append(infos, info)
		offset += uint64(info.Size() + padding(info.Size()))
	}
	return infos
}
