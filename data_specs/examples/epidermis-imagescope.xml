<Annotations>
  <Annotation Id="1" Name="Epidermis">
    <Regions>
      <Region Id="1" Type="0" Text="" NegativeROA="0">
        <Vertices>
          <Vertex X="120" Y="410.5"/>
          <Vertex X="480" Y="362"/>
          <Vertex X="910.25" Y="355"/>
          <Vertex X="1300" Y="402"/>
        </Vertices>
      </Region>
    </Regions>
  </Annotation>
</Annotations>
