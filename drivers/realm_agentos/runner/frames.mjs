// The frames of link.py: one kind byte, a 32-bit length and a payload.
export const KIND = {
  PING: 1, START: 2, STDIN: 3, STDIN_END: 4, SIGNAL: 5, STDOUT: 6, STDERR: 7, EXIT: 8,
};
const HEADER = 5;
const MAX_FRAME = 1 << 20;

export function send(socket, kind, payload = Buffer.alloc(0)) {
  let start = 0;
  do {
    const part = payload.subarray(start, start + MAX_FRAME);
    const header = Buffer.from([kind, 0, 0, 0, 0]);
    header.writeUInt32BE(part.length, 1);
    if (socket.writable) socket.write(Buffer.concat([header, part]));
  } while ((start += MAX_FRAME) < payload.length);
}

export function onFrames(socket, handle) {
  let buffer = Buffer.alloc(0);
  socket.on("data", (data) => {
    buffer = Buffer.concat([buffer, data]);
    while (buffer.length >= HEADER && buffer.length >= HEADER + buffer.readUInt32BE(1)) {
      const end = HEADER + buffer.readUInt32BE(1);
      handle(buffer[0], buffer.subarray(HEADER, end)).catch(() => socket.destroy());
      buffer = buffer.subarray(end);
    }
  });
}
