// Command web is the lab's application. It answers with the address that it sees the client at. Port 8080 takes that
// from the connection, and port 8081 from a PROXY header. The parameter "delay" holds the answer back.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"
)

func main() {
	go serve(":8081", true)
	serve(":8080", false)
}

func serve(address string, proxied bool) {
	listener, err := net.Listen("tcp", address)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go answer(conn, proxied)
		}
	}
	log.Fatal(err)
}

func answer(conn net.Conn, proxied bool) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	reader := bufio.NewReader(conn)
	client, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	if proxied {
		header, _ := reader.ReadString('\n')
		fields := strings.Fields(header)
		if len(fields) != 6 || fields[0] != "PROXY" {
			return
		}
		client = fields[2]
	}
	request, err := http.ReadRequest(reader)
	if err != nil {
		return
	}
	delay, _ := time.ParseDuration(request.FormValue("delay"))
	time.Sleep(delay)
	body := "Hello, " + client + "\n"
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}
