package process

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the ephemeral range, where no outgoing connection can take one between
// its choice and the child's bind, or while a server restarts.
const (
	firstPort = 10000
	portCount = 10000
)

var handedOut sync.Map

// FreePort finds a loopback port that nothing listens on and that it has not given out before.
func FreePort() (int, error) {
	for _, offset := range rand.Perm(portCount) {
		port := firstPort + offset
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", Loopback(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("no loopback port is free among the %d from %d", portCount, firstPort)
}

// Loopback is the address of a port on the loopback interface.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
