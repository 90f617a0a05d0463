package proxy

import (
	"fmt"

	"google.golang.org/grpc/mem"
)

// frame is one message, undecoded. It may hold secrets: never log it.
type frame []byte

// rawCodec moves frames as they are, which is how unknown fields and services pass.
type rawCodec struct{}

// Name is that of the codec that both ends use, and goes into the content type.
func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(value any) (mem.BufferSlice, error) {
	f, ok := value.(*frame)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T", value)
	}
	return mem.BufferSlice{mem.SliceBuffer(*f)}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, value any) error {
	f, ok := value.(*frame)
	if !ok {
		return fmt.Errorf("cannot receive a %T", value)
	}
	*f = data.Materialize()
	return nil
}
