package proc

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Port is a loopback TCP port that is kept for one server, also while that server is down.
type Port struct {
	Number int
	lock   *net.UDPConn
}

// ReservePort picks a free port below the range that the kernel uses for outgoing connections.
// The UDP port of the same number serves as a lock against other testbeds on this machine.
func ReservePort() (Port, error) {
	loopback := net.IPv4(127, 0, 0, 1)
	for range 100 {
		number := 12000 + rand.IntN(20000)
		lock, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: number})
		if err != nil {
			continue
		}
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback, Port: number})
		if err != nil {
			_ = lock.Close()
			continue
		}
		return Port{Number: number, lock: lock}, listener.Close()
	}
	return Port{}, errors.New("found no free port on 127.0.0.1")
}

// Address returns host:port.
func (p Port) Address() string { return "127.0.0.1:" + strconv.Itoa(p.Number) }

// Release lets others reserve the port.
func (p Port) Release() { _ = p.lock.Close() }
