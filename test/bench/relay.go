package main

import (
	"bytes"
	"context"
	"net"
	"time"
)

// startRelay listens on loopback and passes connections on to an address, each byte a delay late in
// both directions. It limits no bandwidth.
func startRelay(ctx context.Context, address string, delay time.Duration) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go copyLate(server, client, delay)
			go copyLate(client, server, delay)
		}
	}()
	return listener, nil
}

// copyLate closes the destination once the source has ended.
func copyLate(destination, source net.Conn, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 64<<10)
		for {
			n, err := source.Read(buffer)
			chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
			if err != nil {
				return
			}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := destination.Write(c.data); err != nil {
			_ = source.Close()
		}
	}
	_ = destination.Close()
}
