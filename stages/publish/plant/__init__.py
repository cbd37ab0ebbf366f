"""The links to the plant: a PLC over OPC UA or Modbus, and an MQTT broker. Each runs in a process of its own."""
